trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
        #[error(
            "the solver failed, which says nothing of whether an edit exists: {0}; try another objective, or rescale the constraints"
        )]
        Solver(String),
    }
}

impl Error {
    /// Passes if `valid`, and else blames a setting.
    pub(crate) fn unless(valid: bool, name: &'static str, expected: &str, found: impl ToString) -> Result<(), Self> {
        if valid { Ok(()) } else { Err(Self::setting(name, expected, found)) }
    }
}
