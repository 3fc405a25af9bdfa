//! The MCP client's choice of a protocol revision.

use std::collections::BTreeSet;

use serde_json::json;

use crate::mock::*;

/// The number of `server/discover` requests, and of `initialize` requests.
fn count_handshakes(mock: &Mock) -> (usize, usize) {
    (mock.get_requests("server/discover").len(), mock.get_requests("initialize").len())
}

fn count_processes(mock: &Mock) -> usize {
    let requests = [mock.get_requests("server/discover"), mock.get_requests("initialize")].concat();
    requests.iter().map(|request| request["pid"].as_u64()).collect::<BTreeSet<_>>().len()
}

#[tokio::test]
async fn dual_revision_server_lists_its_output_schemas() {
    for flags in [&["dual"][..], &["dual", "http"], &["dual", "slow-start"]] {
        let mock = Mock::new(flags);
        assert!(mock.servers.load_catalog().await[0].output_schema.is_some(), "{flags:?}");
        assert!(mock.servers.is_stateless("mock"));
    }
}

#[tokio::test]
async fn a_server_that_also_accepted_initialize_is_restarted() {
    let mock = Mock::new(&["dual", "probe-late"]);
    assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    assert!(mock.servers.is_stateless("mock"));
    assert_eq!((count_handshakes(&mock), count_processes(&mock)), ((2, 1), 2));
}

#[tokio::test]
async fn a_legacy_server_is_probed_only_at_its_first_start() {
    for (flags, process_count) in [
        (&[][..], 1),
        (&["http"], 1),
        (&["probe-ignored"], 1),
        (&["probe-ignored", "slow-start"], 1),
        (&["probe-exits"], 2),
        (&["probe-hangs"], 2),
    ] {
        let mut mock = Mock::new(flags);
        assert_eq!(mock.call("raw", "{}").await, create_ok_reply(), "{flags:?}");
        assert_eq!((count_handshakes(&mock), count_processes(&mock)), ((1, 1), process_count), "{flags:?}");
        assert!(!mock.servers.is_stateless("mock"));
        mock.restart_client().await;
        assert_eq!(mock.call("raw", "{}").await, create_ok_reply(), "{flags:?}");
        assert_eq!(count_handshakes(&mock), (1, 2), "{flags:?}");
        assert!(mock.get_requests("notifications/cancelled").is_empty());
    }
}

#[tokio::test]
async fn a_server_can_change_its_revision_between_starts() {
    let mut mock = Mock::new(&[]);
    for (flag, is_stateless) in
        [("legacy", false), ("stateless", true), ("probe-exits", false), ("dual", true)]
    {
        mock.replace_flags(&[flag]);
        assert_eq!(mock.call("raw", "{}").await, create_ok_reply(), "{flag}");
        assert_eq!(mock.servers.is_stateless("mock"), is_stateless, "{flag}");
        mock.restart_client().await;
        assert_eq!(mock.servers.is_stateless("mock"), is_stateless, "{flag}, from the cache");
    }
}

#[tokio::test]
async fn an_old_legacy_record_expires() {
    let mut mock = Mock::new(&[]);
    mock.servers.start_all().await;
    mock.replace_flags(&["dual"]);
    let paths =
        mock.data_directory.path().join("catalogues").read_dir().unwrap().map(|file| file.unwrap().path());
    let path = paths.into_iter().find(|path| path.extension().unwrap() == "era").unwrap();
    std::fs::write(path, json!({"era": "legacy", "probed_at": "2020-01-01T00:00:00Z"}).to_string()).unwrap();
    mock.restart_client().await;
    mock.servers.start_all().await;
    assert!(mock.servers.is_stateless("mock"));
}
