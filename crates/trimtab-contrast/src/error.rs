trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
        #[error("all {count} requests failed, the last with {cause}")]
        OnlyFailures { count: usize, cause: String },
    }
}
