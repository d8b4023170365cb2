//! The three policies, and their stored form.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use trimtab_core::report::InputFile;

use crate::picks::{SAMPLE_FORMAT, SELECT_FORMAT};
use crate::report::{FORMAT, Parameter};
use crate::{Error, MAX_CANDIDATES};

/// A family of policies. It parses from and prints as `bon`, `sbon` or `bop`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Method {
    /// Draws `n` candidates, and picks the highest proxy.
    #[default]
    #[serde(rename = "bon")]
    BestOfN,
    /// Draws `n`, and picks one with a chance proportional to `exp(lambda × proxy)`.
    #[serde(rename = "sbon")]
    SoftBestOfN,
    /// Draws `1 + Poisson(mu)`, and picks the highest proxy.
    #[serde(rename = "bop")]
    BestOfPoisson,
}

impl Method {
    /// The name of the parameter that the tuner varies: `n`, `lambda` or `mu`.
    pub fn parameter(self) -> &'static str {
        match self {
            Self::BestOfN => "n",
            Self::SoftBestOfN => "lambda",
            Self::BestOfPoisson => "mu",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BestOfN => "bon",
            Self::SoftBestOfN => "sbon",
            Self::BestOfPoisson => "bop",
        })
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut methods = [Self::BestOfN, Self::SoftBestOfN, Self::BestOfPoisson].into_iter();
        methods
            .find(|method| method.to_string() == name)
            .ok_or_else(|| Error::setting("method", "bon, sbon or bop", name))
    }
}

/// How many candidates to draw, and which to keep. Every value of this type is valid.
///
/// In JSON it is `method`, `n`, and `mu` or `lambda`; an infinite `lambda` is `"inf"`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Policy {
    method: Method,
    n: Option<usize>,
    mu: Option<f64>,
    lambda: Option<f64>,
}

impl Policy {
    /// Best-of-n. `n = 1` does not select.
    ///
    /// # Errors
    /// A parameter is out of range.
    pub fn best_of_n(n: usize) -> Result<Self, Error> {
        Self::new(Method::BestOfN, Some(n), None, None)
    }

    /// Soft Best-of-n. `lambda`, in units of 1/proxy, runs from 0 (no selection) to infinity (Best-of-n).
    ///
    /// # Errors
    /// A parameter is out of range.
    pub fn soft_best_of_n(n: usize, lambda: f64) -> Result<Self, Error> {
        Self::new(Method::SoftBestOfN, Some(n), None, Some(lambda))
    }

    /// Best-of-Poisson, drawing at most `cap`. `mu = 0` does not select.
    ///
    /// # Errors
    /// A parameter is out of range.
    pub fn best_of_poisson(mu: f64, cap: Option<usize>) -> Result<Self, Error> {
        Self::new(Method::BestOfPoisson, cap, Some(mu), None)
    }

    /// A policy from loose parameters, such as flags. One that is missing, surplus or out of range is an error.
    ///
    /// # Errors
    /// The error names that parameter.
    pub fn new(method: Method, n: Option<usize>, mu: Option<f64>, lambda: Option<f64>) -> Result<Self, Error> {
        let capped = method == Method::BestOfPoisson && n.is_some();
        for (name, given, needed) in [
            ("n", n.is_some(), method != Method::BestOfPoisson || capped),
            ("mu", mu.is_some(), method == Method::BestOfPoisson),
            ("lambda", lambda.is_some(), method == Method::SoftBestOfN),
        ] {
            match (given, needed) {
                (false, true) => return Err(Error::setting(name, format!("given for {method}"), "missing")),
                (true, false) => return Err(Error::setting(name, format!("left out for {method}"), "given")),
                _ => {}
            }
        }
        if let Some(n) = n.filter(|n| !(1..=MAX_CANDIDATES).contains(n)) {
            return Err(Error::setting("n", format!("from 1 to {MAX_CANDIDATES}"), n));
        }
        mu.or(lambda).map(|value| check_parameter(method.parameter(), method, value)).transpose()?;
        Ok(Self { method, n, mu, lambda })
    }

    /// Reads the policy of a saved report, or a file that holds a policy alone. Also gives the file's hash.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>) -> Result<(Self, InputFile), Error> {
        let path = path.as_ref();
        let fault = |cause: &str| {
            trimtab_core::Error::file(
                path,
                format!("{cause}; the setting `policy` takes a report of the tuner, saved as JSON"),
            )
        };
        let (value, input) =
            crate::log::open(path)?.document(|_| true)?.ok_or_else(|| fault("this is no JSON report"))?;
        let policy = match value["format"].as_str() {
            Some(FORMAT | SELECT_FORMAT | SAMPLE_FORMAT) => &value["policy"],
            Some(other) => return Err(fault(&format!("the format is {other:?}, but a policy needs {FORMAT:?}")).into()),
            None => value.get("policy").unwrap_or(&value),
        };
        Ok((Self::deserialize(policy).map_err(|error| fault(&format!("no valid `policy`: {error}")))?, input))
    }

    /// The family.
    pub fn method(&self) -> Method {
        self.method
    }

    /// The number drawn. For Best-of-Poisson it is the cap, if there is one.
    pub fn n(&self) -> Option<usize> {
        self.n
    }

    /// Best-of-Poisson's mean number of draws beyond the first.
    pub fn mu(&self) -> Option<f64> {
        self.mu
    }

    /// Soft Best-of-n's inverse temperature.
    pub fn lambda(&self) -> Option<f64> {
        self.lambda
    }
}

/// Checks a value of `mu` or `lambda`, which the setting `name` holds.
pub(crate) fn check_parameter(name: &'static str, method: Method, value: f64) -> Result<(), Error> {
    match method {
        Method::SoftBestOfN if value >= 0.0 => Ok(()),
        Method::SoftBestOfN => Err(Error::setting(name, "at least 0, or inf", value)),
        _ if (0.0..=MAX_CANDIDATES as f64).contains(&value) => Ok(()),
        _ => Err(Error::setting(name, format!("from 0 to {MAX_CANDIDATES}"), value)),
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `method`")]
struct Stored {
    method: Method,
    n: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mu: Option<Parameter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lambda: Option<Parameter>,
}

impl From<Policy> for Stored {
    fn from(Policy { method, n, mu, lambda }: Policy) -> Self {
        Self { method, n, mu: mu.map(Parameter), lambda: lambda.map(Parameter) }
    }
}

impl TryFrom<Stored> for Policy {
    type Error = Error;

    fn try_from(Stored { method, n, mu, lambda }: Stored) -> Result<Self, Error> {
        Self::new(method, n, mu.map(|mu| mu.0), lambda.map(|lambda| lambda.0))
    }
}
