//! Recognizes URLs of this machine, to which a request must not go through a proxy.

use std::net::IpAddr;

use reqwest::Url;

/// Whether the host of `url` is `localhost`, or a loopback or unspecified IP address.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}
