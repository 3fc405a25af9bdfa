//! The `urllib.parse` module, for strings.
//!
//! The `url` crate implements the WHATWG standard, which normalizes URLs. Python only splits and joins them.

use percent_encoding::{percent_decode_str, percent_encode_byte};

use super::Metered;
use super::call::{Call, Table};
use super::collections::{iter_items, unpack};
use crate::value::{BoundedList, Dict, Result, Subtype, TextBuffer, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

const SPLIT_FIELDS: [&str; 5] = ["scheme", "netloc", "path", "query", "fragment"];
const PARSE_FIELDS: [&str; 6] = ["scheme", "netloc", "path", "params", "query", "fragment"];

const RELATIVE_SCHEMES: &str =
    " ftp http gopher nntp imap wais file https shttp mms prospero rtsp rtsps rtspu sftp svn svn+ssh ws wss";
const OTHER_NETLOC_SCHEMES: &str = "telnet snews rsync git git+ssh nfs";
const PARAMETER_SCHEMES: &str =
    " ftp hdl prospero http imap https shttp rtsp rtsps rtspu sip sips mms sftp tel";

pub(super) const FUNCTIONS: Table = &[
    ("urllib.parse.quote", "string safe?", |c| {
        Ok(quote(c.arg(0), get_safe(c, 1, "/")?, false, c.fuel)?.into())
    }),
    ("urllib.parse.quote_plus", "string safe?", |c| {
        Ok(quote(c.arg(0), get_safe(c, 1, "")?, true, c.fuel)?.into())
    }),
    ("urllib.parse.unquote", "string", |c| Ok(unquote(get_text(c, 0)?).into())),
    ("urllib.parse.unquote_plus", "string", |c| Ok(unquote(&get_text(c, 0)?.replace('+', " ")).into())),
    ("urllib.parse.urlencode", "query doseq? safe?", encode_query),
    ("urllib.parse.parse_qsl", "qs keep_blank_values?", |c| Value::try_list(parse_query(c)?)),
    ("urllib.parse.parse_qs", "qs keep_blank_values?", |c| {
        let mut values_by_name = Dict::default();
        for pair in parse_query(c)? {
            let [name, value] = [0, 1].map(|index| pair.get_child(index).unwrap_or_default());
            let values = values_by_name.get(&name)?.cloned().unwrap_or_else(|| Value::list([]));
            values_by_name.insert(name, super::BinOp::Add.apply(&values, &Value::list([value]), c.fuel)?)?;
        }
        Ok(Data::Dict(values_by_name).into())
    }),
    ("urllib.parse.urlparse", "url", |c| {
        let Url { scheme, netloc, path, params, query, fragment } = Url::parse(get_text(c, 0)?, "", true)?;
        Value::new_named_tuple(
            "ParseResult",
            &PARSE_FIELDS,
            [scheme, netloc, path, params, query, fragment].map(Value::from),
        )
    }),
    ("urllib.parse.urlsplit", "url", |c| {
        let Url { scheme, netloc, path, query, fragment, .. } = Url::parse(get_text(c, 0)?, "", false)?;
        Value::new_named_tuple(
            "SplitResult",
            &SPLIT_FIELDS,
            [scheme, netloc, path, query, fragment].map(Value::from),
        )
    }),
    ("urllib.parse.urlunparse", "components", |c| join_components(c, PARSE_FIELDS.len())),
    ("urllib.parse.urlunsplit", "components", |c| join_components(c, SPLIT_FIELDS.len())),
    ("urllib.parse.urljoin", "base url", |c| Ok(resolve_reference(get_text(c, 0)?, get_text(c, 1)?)?.into())),
];

pub(super) const METHODS: Table = &[("geturl", "self /", |c| match is_url(c.arg(0)) {
    true => join_components(c, c.arg(0).count().unwrap_or(0)),
    false => fail(ErrorClass::Attribute, "only a parsed URL has the method `geturl`"),
})];

#[derive(Default)]
struct Url {
    scheme: String,
    netloc: String,
    path: String,
    params: String,
    query: String,
    fragment: String,
}

impl Url {
    fn parse(text: &str, default_scheme: &str, has_params: bool) -> Result<Self> {
        let text = text.trim_start_matches(|c| c <= ' ').replace(['\t', '\r', '\n'], "");
        let is_scheme = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (scheme, rest) =
            text.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or((default_scheme, &text));
        let (netloc, rest) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())),
            None => ("", rest),
        };
        check_netloc(netloc)?;
        let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let scheme = scheme.to_ascii_lowercase();
        let (directory, last_segment) = path.split_at(path.rfind('/').unwrap_or(0));
        let params =
            last_segment.split_once(';').filter(|_| has_params && is_listed(PARAMETER_SCHEMES, &scheme));
        let (last_segment, params) = params.unwrap_or((last_segment, ""));
        let [netloc, params, query, fragment] = [netloc, params, query, fragment].map(str::to_owned);
        Ok(Self { scheme, netloc, path: [directory, last_segment].concat(), params, query, fragment })
    }

    fn to_text(&self) -> String {
        let prefix = |separator: &str, part: &str| {
            if part.is_empty() { String::new() } else { [separator, part].concat() }
        };
        let mut text = self.path.clone() + &prefix(";", &self.params);
        let uses_netloc =
            is_listed(RELATIVE_SCHEMES, &self.scheme) || is_listed(OTHER_NETLOC_SCHEMES, &self.scheme);
        if !self.netloc.is_empty() || !self.scheme.is_empty() && uses_netloc && !text.starts_with("//") {
            let slash = if text.is_empty() || text.starts_with('/') { "" } else { "/" };
            text = format!("//{}{slash}{text}", self.netloc);
        }
        let colon = if self.scheme.is_empty() { "" } else { ":" };
        format!("{}{colon}{text}{}{}", self.scheme, prefix("?", &self.query), prefix("#", &self.fragment))
    }
}

/// The computed attributes of a parsed URL.
pub(super) fn get_attribute(url: &Value, name: &str) -> Result<Option<Value>> {
    let netloc = url.get_child(1).filter(|_| is_url(url)).unwrap_or_default();
    let Some(netloc) = netloc.as_str() else { return Ok(None) };
    let (user_info, host_and_port) =
        netloc.rsplit_once('@').map_or((None, netloc), |(user, host)| (Some(user), host));
    let (host, port) = match host_and_port.split_once('[') {
        Some((_, bracketed)) => {
            let (host, rest) = bracketed.split_once(']').unwrap_or((bracketed, ""));
            (host, rest.split_once(':').unwrap_or_default().1)
        }
        None => host_and_port.split_once(':').unwrap_or((host_and_port, "")),
    };
    let attribute = match name {
        "username" => user_info.and_then(|info| info.split(':').next()).map(Value::from),
        "password" => user_info.and_then(|info| info.split_once(':')).map(|(_, password)| password.into()),
        "hostname" => {
            let (address, zone) = host.split_at(host.find('%').unwrap_or(host.len()));
            (!host.is_empty()).then(|| (address.to_lowercase() + zone).into())
        }
        "port" if port.is_empty() => None,
        "port" => match port.parse::<u16>() {
            Ok(number) if !port.starts_with('+') => Some(i128::from(number).into()),
            _ => return fail(ErrorClass::Value, "the URL's port is not a number from 0 to 65535"),
        },
        _ => return Ok(None),
    };
    // The tuple is not read deeply, so the evaluator does not add the label of its `netloc`.
    Ok(Some(attribute.unwrap_or_default().with_label(&url.get_deep_label())))
}

fn is_url(x: &Value) -> bool {
    matches!(x.subtype(), Some(Subtype::NamedTuple { name, .. }) if matches!(&**name, "ParseResult" | "SplitResult"))
}

fn is_listed(schemes: &str, scheme: &str) -> bool {
    schemes.split(' ').any(|listed| listed == scheme)
}

fn check_netloc(netloc: &str) -> Result<()> {
    use unicode_normalization::UnicodeNormalization;
    let is_address =
        |host: &str| host.split('%').next().is_some_and(|it| it.parse::<std::net::Ipv6Addr>().is_ok());
    let is_valid = match netloc.split_once('[') {
        Some((_, rest)) if rest.starts_with('v') => return unsupported("an IPvFuture address"),
        Some((_, rest)) => rest.split_once(']').is_some_and(|(host, _)| is_address(host)),
        None => !netloc.contains(']'),
    };
    let hides_delimiter = netloc.chars().filter(|c| !c.is_ascii()).nfkc().any(|c| "/?#@:".contains(c));
    if is_valid && !hides_delimiter { Ok(()) } else { fail(ErrorClass::Value, "the URL's host is not valid") }
}

fn join_components(call: &mut Call<'_>, count: usize) -> Result {
    let components = unpack(call.arg(0), count, false, 0, call.fuel)?;
    let mut components = iter_items(&components, call.fuel)?.map(|component| match component.as_text() {
        Some(text) => Ok(text.to_string()),
        None => unsupported("a URL component that is not a string"),
    });
    let mut next = || components.next().unwrap_or(Ok(String::new()));
    let (scheme, netloc, path) = (next()?, next()?, next()?);
    let params = if count == PARSE_FIELDS.len() { next()? } else { String::new() };
    Ok(Url { scheme, netloc, path, params, query: next()?, fragment: next()? }.to_text().into())
}

fn resolve_reference(base_text: &str, reference: &str) -> Result<String> {
    if base_text.is_empty() || reference.is_empty() {
        return Ok([base_text, reference].concat());
    }
    let base = Url::parse(base_text, "", true)?;
    let mut url = Url::parse(reference, &base.scheme, true)?;
    if url.scheme != base.scheme || !is_listed(RELATIVE_SCHEMES, &url.scheme) {
        return Ok(reference.to_owned());
    }
    if !url.netloc.is_empty() {
        return Ok(url.to_text());
    }
    if url.path.is_empty() && url.params.is_empty() {
        let query = if url.query.is_empty() { base.query } else { url.query };
        return Ok(Url { query, fragment: url.fragment, ..base }.to_text());
    }
    let mut segments: Vec<_> = url.path.split('/').collect();
    if !url.path.starts_with('/') {
        let mut directory: Vec<_> = base.path.split('/').collect();
        directory.pop_if(|last| !last.is_empty());
        let all = [directory, segments].concat();
        let is_kept =
            |(index, segment): &(usize, &&str)| !segment.is_empty() || [0, all.len() - 1].contains(index);
        segments = all.iter().enumerate().filter(is_kept).map(|(_, segment)| *segment).collect();
    }
    let mut resolved = Vec::new();
    for segment in &segments {
        match *segment {
            ".." => drop(resolved.pop()),
            "." => {}
            _ => resolved.push(*segment),
        }
    }
    resolved.extend(matches!(segments.last(), Some(&("." | ".."))).then_some(""));
    url.path = Some(resolved.join("/")).filter(|path| !path.is_empty()).unwrap_or("/".into());
    Ok(Url { netloc: base.netloc, ..url }.to_text())
}

/// A string argument. Python also accepts bytes and `None` here, and then returns bytes.
fn get_text<'a>(call: &mut Call<'a>, index: usize) -> Result<&'a str> {
    let Some(text) = call.arg(index).as_text() else {
        return unsupported(&format!("`{}()` of `{}`", call.name, call.arg(index).type_name()));
    };
    call.fuel.charge_bytes(256 + 8 * text.size())?;
    Ok(text)
}

fn get_safe<'a>(call: &Call<'a>, index: usize, default: &'a str) -> Result<&'a str> {
    call.get(index).map_or(Ok(default), |_| call.str(index))
}

fn quote(x: &Value, safe: &str, space_as_plus: bool, fuel: &mut Fuel) -> Result<String> {
    let Some(bytes) = x.as_text().map(|text| text.as_bytes()).or(x.as_bytes()) else {
        return fail(
            ErrorClass::Type,
            format!("only a string or bytes can be quoted, not `{}`", x.type_name()),
        );
    };
    fuel.charge_bytes(4 * bytes.len() + safe.len())?;
    let safe_bits =
        safe.bytes().chain(*b"_.-~").filter(u8::is_ascii).fold(0u128, |bits, byte| bits | 1 << byte);
    let mut output = TextBuffer::new();
    for &byte in bytes {
        match byte {
            b' ' if space_as_plus => output.push("+")?,
            ..0x80 if byte.is_ascii_alphanumeric() || safe_bits >> byte & 1 == 1 => {
                output.push_char(byte.into())?
            }
            _ => output.push(percent_encode_byte(byte))?,
        }
    }
    Ok(output.text)
}

fn unquote(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn encode_query(call: &mut Call<'_>) -> Result {
    let pairs = match &call.arg(0).data {
        Data::Dict(dict) => Data::View(crate::value::View::Items, dict.clone()).into(),
        Data::List(items) | Data::Tuple(items)
            if items.get(0).is_none_or(|it| matches!(it.data, Data::Tuple(_))) =>
        {
            call.arg(0).clone()
        }
        _ => return call.fail_type("a dict or a list of tuples", call.arg(0)),
    };
    let (safe, mut output) = (get_safe(call, 2, "")?, TextBuffer::new());
    let encode = |x: &Value, fuel: &mut Fuel| match x.data {
        Data::Bytes(_) => quote(x, safe, true, fuel),
        _ => quote(&x.to_exact_str()?.into(), safe, true, fuel),
    };
    for pair in iter_items(&pairs, call.fuel)? {
        let pair = unpack(&pair, 2, false, 0, call.fuel)?;
        let [name, value] = [0, 1].map(|index| pair.get_child(index).unwrap_or_default());
        let name = encode(&name, call.fuel)?;
        let values =
            if call.arg(1).is_truthy() && value.count().is_some() { value } else { Value::list([value]) };
        for value in iter_items(&values, call.fuel)? {
            call.fuel.charge_bytes(name.len())?;
            let separator = if output.text.is_empty() { "" } else { "&" };
            output.push(&format!("{separator}{name}={}", encode(&value, call.fuel)?))?;
        }
    }
    Ok(output.text.into())
}

/// The name-value tuples of a query string.
fn parse_query(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let mut pairs = BoundedList::default();
    for field in get_text(call, 0)?.split('&').filter(|field| !field.is_empty()) {
        call.fuel.charge_items(4)?;
        let (name, value) = field.split_once('=').unwrap_or((field, ""));
        if !value.is_empty() || call.arg(1).is_truthy() {
            pairs
                .push(Value::try_tuple([name, value].map(|part| unquote(&part.replace('+', " ")).into()))?)?;
        }
    }
    Ok(pairs.items)
}
