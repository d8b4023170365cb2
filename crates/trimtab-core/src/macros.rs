//! What gives the five methods one shape.

/// Generates a chained setter for each listed field of a config.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    ($($field:ident: $type:ty),* $(,)?) => {$(
        #[doc = concat!("Sets `", stringify!($field), "`.")]
        #[must_use]
        pub fn $field(mut self, value: $type) -> Self {
            self.$field = value.into();
            self
        }
    )*};
}

/// Defines a method's `Error`: the variants that every method has, then its own.
#[doc(hidden)]
#[macro_export]
macro_rules! method_error {
    ($(model: $model:ty;)? own: { $($variants:tt)* }) => {
        /// Why the method could not run. A goal that was not met is no error, but a finding in the report.
        #[derive(Debug, thiserror::Error)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each message documents its variant")]
        pub enum Error {
            /// A fault of a file, a device or the memory, or a cancelled call.
            #[error(transparent)]
            Core(#[from] trimtab_core::Error),
            $(
                /// A model that could not be loaded or run.
                #[cfg(feature = "models")]
                #[error(transparent)]
                Model(#[from] $model),
            )?
            /// A setting out of range. `name` is its field in the config.
            #[error("{name} must be {expected}, but is {found}")]
            Setting { name: &'static str, expected: String, found: String },
            /// Input that cannot be used. `origin` is its file and place, or a description of it.
            #[error("{origin}: {cause}")]
            Data { origin: String, cause: String },
            $($variants)*
        }

        impl From<$crate::progress::Cancelled> for Error {
            fn from(cancelled: $crate::progress::Cancelled) -> Self {
                Self::Core(cancelled.into())
            }
        }

        impl Error {
            pub(crate) fn setting(name: &'static str, expected: impl ToString, found: impl ToString) -> Self {
                Self::Setting { name, expected: expected.to_string(), found: found.to_string() }
            }

            pub(crate) fn data(origin: impl ToString, cause: impl ToString) -> Self {
                Self::Data { origin: origin.to_string(), cause: cause.to_string() }
            }
        }
    };
}
