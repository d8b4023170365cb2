trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
        #[error("the judge failed")]
        Judge(#[source] Box<dyn std::error::Error + Send + Sync>),
    }
}
