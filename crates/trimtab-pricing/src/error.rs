trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {}
}
