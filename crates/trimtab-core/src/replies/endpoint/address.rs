//! From the URL that a user gives to the one that is posted to.

use std::net::IpAddr;

use ureq::http::Uri;

use super::EndpointError;

const ROUTE: &str = "/chat/completions";

#[derive(Debug, Clone)]
pub(super) struct Address {
    pub(super) url: String,
    pub(super) is_loopback: bool,
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, EndpointError> {
        // These come before parsing, as a password may itself hold what ends a host's name.
        if url.contains('@') {
            return Err(EndpointError::Url("must hold no user or password; give the key apart from it"));
        }
        if url.contains(['?', '#']) {
            return Err(EndpointError::Url("must have no query or fragment; give a key apart from it"));
        }
        let malformed = || EndpointError::Url("must look like http://localhost:8000/v1, or start with https://");
        let uri: Uri = url.trim().parse().map_err(|_| malformed())?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).ok_or_else(malformed)?;
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).ok_or_else(malformed)?;
        // A port that is no number would be taken as the scheme's own.
        if authority.port().is_none() && authority.as_str() != authority.host() {
            return Err(malformed());
        }
        let path = match uri.path().trim_end_matches('/') {
            "" => "/v1",
            path => path.strip_suffix(ROUTE).unwrap_or(path),
        };
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let is_this_machine = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
        let is_loopback =
            host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_this_machine);
        Ok(Self { url: format!("{scheme}://{authority}{path}{ROUTE}"), is_loopback })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gets_its_route_and_a_bare_one_its_version() {
        for (given, base, is_loopback) in [
            ("http://localhost:8000", "http://localhost:8000/v1", true),
            ("http://127.0.0.2:80/", "http://127.0.0.2:80/v1", true),
            ("http://[::1]:9/api/", "http://[::1]:9/api", true),
            ("https://example.test/v1/chat/completions", "https://example.test/v1", false),
            ("http://localhost.example.test", "http://localhost.example.test/v1", false),
        ] {
            let address = Address::parse(given).expect(given);
            assert_eq!((address.url, address.is_loopback), (format!("{base}{ROUTE}"), is_loopback));
        }
    }

    #[test]
    fn a_url_that_may_hold_a_secret_is_refused_without_being_shown() {
        for url in [
            "http://me:secret@a.test",
            "http://me:se/secret@a.test",
            "http://a.test/?secret",
            "http://a:secret",
            "secret",
        ] {
            let message = Address::parse(url).expect_err(url).to_string();
            assert!(!message.contains("secret"), "{message}");
        }
    }
}
