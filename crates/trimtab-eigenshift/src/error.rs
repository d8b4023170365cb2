trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
        #[error("the lexicon's words have nothing in common in this model's head; give a shorter list of related words")]
        UnrelatedWords,
        #[error("the model's {0} are not finite; its weights overflow")]
        NonFinite(&'static str),
    }
}
