//! What gives every method one shape.

/// Generates a chained setter for each listed field of a config. A field may be an `Option` of the listed type.
///
/// ```
/// #[derive(Default)]
/// struct Config {
///     steps: Option<usize>,
///     rate: f64,
/// }
///
/// impl Config {
///     trimtab_core::setters!(steps: usize, rate: f64);
/// }
///
/// assert_eq!(Config::default().steps(3).rate(0.1).steps, Some(3));
/// ```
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

/// Implements [`Report`](crate::report::Report) for a struct with a `header` field.
///
/// `public` lists the keys whose strings may be published, and `goal_met` says whether the run met its goal. The trait
/// has an example.
#[macro_export]
macro_rules! impl_report {
    ($report:ty $(, public: $public:expr)? $(, goal_met: |$this:ident| $goal_met:expr)? $(,)?) => {
        impl $crate::report::Report for $report {
            $(const PUBLIC_KEYS: &'static [&'static str] = &$public;)?

            fn header(&self) -> &$crate::report::Header {
                &self.header
            }

            fn header_mut(&mut self) -> &mut $crate::report::Header {
                &mut self.header
            }

            $(fn goal_met(&self) -> bool {
                let $this = self;
                $goal_met
            })?
        }
    };
}

/// Defines a method's `Error`: the variants that every method has, then its own. The crate needs `thiserror`.
///
/// `Error::setting(name, expected, found)` and `Error::data(origin, cause)` then make the two commonest. A line
/// `model: trimtab_models::Error;` before `own` adds a variant for that error under the crate's `models` feature.
///
/// ```
/// trimtab_core::method_error! {
///     own: {
///         #[error("no layer separates the two sets")]
///         Inseparable,
///     }
/// }
///
/// assert_eq!(Error::setting("rate", "above 0", -1).to_string(), "the setting `rate` must be above 0, but is -1");
/// ```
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
            Core(#[from] $crate::Error),
            $(
                /// A model that could not be loaded or run.
                #[cfg(feature = "models")]
                #[error(transparent)]
                Model(#[from] $model),
            )?
            /// A setting out of range. `name` is its field in the config.
            #[error("the setting `{name}` must be {expected}, but is {found}")]
            Setting { name: &'static str, expected: String, found: String },
            /// Input that cannot be used. `origin` is its file and place, or a description of it.
            #[error("{origin}: {cause}")]
            Data { origin: String, cause: String },
            /// The error of a responder, a judge or a reward, as it was given.
            #[error(transparent)]
            Other($crate::replies::Failure),
            $($variants)*
        }

        impl From<$crate::progress::Cancelled> for Error {
            fn from(cancelled: $crate::progress::Cancelled) -> Self {
                Self::Core(cancelled.into())
            }
        }

        /// An error that went through a callback gets its type back, if it is one that this enum holds.
        impl From<$crate::replies::Failure> for Error {
            fn from(failure: $crate::replies::Failure) -> Self {
                let recovered = (failure.downcast::<Self>().map(|own| *own))
                    .or_else(|other| other.downcast::<$crate::Error>().map(|error| Self::from(*error)))
                    .or_else(|other| other.downcast::<$crate::progress::Cancelled>().map(|error| Self::from(*error)));
                $(
                    #[cfg(feature = "models")]
                    let recovered = recovered.or_else(|other| other.downcast::<$model>().map(|error| Self::from(*error)));
                )?
                recovered.unwrap_or_else(Self::Other)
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
