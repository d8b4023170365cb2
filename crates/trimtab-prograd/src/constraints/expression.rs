//! One constraint, and the arithmetic that builds it.

use std::ops::{Add, Mul, Sub};

use serde::Deserialize;

/// An index in a file. NumPy writes a list of indices and coefficients as floats, so `2.0` is one too.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Index(pub(crate) usize);

impl TryFrom<f64> for Index {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        let whole = value.fract() == 0.0 && (0.0..1e15).contains(&value);
        if whole {
            Ok(Self(value as usize))
        } else {
            Err(format!("an index must be a whole number from 0, but is {value:?}"))
        }
    }
}

/// A weighted sum of a network's gradients and outputs, made from [`grad`] and [`out`] with `+`, `-` and `* f64`.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Expression(Constraint);

/// The derivative of an output with respect to an input. Both count from 0.
pub fn grad(output: usize, input: usize) -> Expression {
    Expression(Constraint { grad: vec![(Index(output), Index(input), 1.0)], ..Constraint::EMPTY })
}

/// One output, counted from 0.
pub fn out(output: usize) -> Expression {
    Expression(Constraint { out: vec![(Index(output), 1.0)], ..Constraint::EMPTY })
}

impl Add for Expression {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.0.grad.extend(other.0.grad);
        self.0.out.extend(other.0.out);
        self
    }
}

impl Mul<f64> for Expression {
    type Output = Self;

    fn mul(mut self, factor: f64) -> Self {
        self.0.grad.iter_mut().for_each(|term| term.2 *= factor);
        self.0.out.iter_mut().for_each(|term| term.1 *= factor);
        self
    }
}

impl Sub for Expression {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(other.mul(-1.0))
    }
}

impl Expression {
    /// A hard lower bound.
    pub fn at_least(self, min: f64) -> Constraint {
        Constraint { min: Some(min), ..self.0 }
    }

    /// A hard upper bound.
    pub fn at_most(self, max: f64) -> Constraint {
        Constraint { max: Some(max), ..self.0 }
    }

    /// Both. `min` must be below `max`, because an equality cannot survive rounding.
    pub fn between(self, min: f64, max: f64) -> Constraint {
        Constraint { min: Some(min), max: Some(max), ..self.0 }
    }

    /// A soft target, which adds `weight × |value - target|` to the objective and is not verified.
    pub fn near(self, target: f64, weight: f64) -> Constraint {
        Constraint { target: Some(target), weight: Some(weight), ..self.0 }
    }
}

/// An [`Expression`] with bounds or a target.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `grad` or `out`")]
#[must_use]
pub struct Constraint {
    #[serde(default)]
    pub(crate) grad: Vec<(Index, Index, f64)>,
    #[serde(default)]
    pub(crate) out: Vec<(Index, f64)>,
    pub(crate) min: Option<f64>,
    pub(crate) max: Option<f64>,
    pub(crate) target: Option<f64>,
    pub(crate) weight: Option<f64>,
}

impl Constraint {
    const EMPTY: Self = Self { grad: Vec::new(), out: Vec::new(), min: None, max: None, target: None, weight: None };

    /// An error is the part at fault, such as `.grad[0]`, and the cause.
    pub(super) fn check(&self, inputs: usize, outputs: usize) -> Result<(), (String, String)> {
        let grads =
            self.grad.iter().enumerate().map(|(at, &(output, input, factor))| ("grad", at, output.0, input.0, factor));
        let outs = self.out.iter().enumerate().map(|(at, &(output, factor))| ("out", at, output.0, 0, factor));
        for (key, at, output, input, factor) in grads.chain(outs) {
            let cause = match () {
                () if output >= outputs => {
                    format!("output {output} is out of range; the network has {outputs}, counted from 0")
                }
                () if input >= inputs => {
                    format!("input {input} is out of range; the network has {inputs}, counted from 0")
                }
                () if !factor.is_finite() => format!("the coefficient must be finite, but is {factor}"),
                () => continue,
            };
            return Err((format!(".{key}[{at}]"), cause));
        }
        for (key, value) in [("min", self.min), ("max", self.max), ("target", self.target), ("weight", self.weight)] {
            if let Some(value) = value.filter(|value| !value.is_finite()) {
                return Err((format!(".{key}"), format!("it must be finite, but is {value}")));
            }
        }
        let cause = match (self.min, self.max, self.target, self.weight) {
            _ if self.grad.is_empty() && self.out.is_empty() => "it has no term in `grad` or `out`".into(),
            (None, None, None, _) => "it needs `min`, `max` or `target`".into(),
            (Some(_), _, Some(_), _) | (_, Some(_), Some(_), _) => {
                "it has a bound and a `target`; give each its own constraint".into()
            }
            (_, _, None, Some(_)) => "`weight` needs a `target`".into(),
            (.., Some(weight)) if weight <= 0.0 => format!("`weight` must be above 0, but is {weight:?}"),
            (Some(min), Some(max), ..) if min >= max => {
                format!(
                    "`min` ({min:?}) must be below `max` ({max:?}); an equality cannot survive rounding, so give an interval"
                )
            }
            _ => return Ok(()),
        };
        Err((String::new(), cause))
    }
}
