//! Compiles the Rust snippets of the manual as tests. Each crate does the same for its own README.

macro_rules! pages {
    ($($page:ident),*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
        mod $page {}
    )*};
}

pages!(
    architecture,
    commands,
    contrast,
    eigenshift,
    explain,
    export,
    features,
    formats,
    hedge,
    models,
    performance,
    pricing,
    prograd,
    raters,
    refusal,
    runtime,
    scale,
    unlearn,
    walkthrough
);

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}
