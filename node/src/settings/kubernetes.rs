//! The variables that Kubernetes gives every pod for each service of its namespace. Those of a
//! service whose name starts with `geminga` look like settings.

const PROTOCOLS: [&str; 3] = ["tcp", "udp", "sctp"];

/// Where a name could also be a setting or a slip for one, more than the name must fit.
pub fn is_service_variable(name: &str, value: &str, environment: &[(String, String)]) -> bool {
    let is_protocol = |word: &str| PROTOCOLS.iter().any(|it| it.eq_ignore_ascii_case(word));
    let is_service = |words: &[&str]| {
        let host = format!("{}_SERVICE_HOST", words.join("_"));
        environment.iter().any(|(name, _)| *name == host)
    };
    let words: Vec<_> = name.split('_').collect();
    (1..words.len()).any(|at| match &words[at..] {
        ["SERVICE", "HOST"] => true,
        ["SERVICE", "PORT", ..] => is_service(&words[..at]),
        ["PORT"] => value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme)),
        ["PORT", port, protocol] | ["PORT", port, protocol, "PROTO" | "PORT" | "ADDR"] => {
            port.parse::<u16>().is_ok() && is_protocol(protocol)
        }
        _ => false,
    })
}
