trimtab_core::method_error! {
    own: {}
}
