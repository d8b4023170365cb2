trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
        #[error("the layer's output is the same at every counted token, so there is no variance to explain")]
        NoVariance,
        #[error("the layer's output, or what a coder makes of it, is not finite")]
        NonFinite,
    }
}
