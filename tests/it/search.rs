//! Finding stored runs: words, status, dates, pages and `last`.

use planrail::engine::Filter;
use planrail::{Engine, Job, Request, RunId, RunService};
use serde_json::Value as Json;

use crate::test_env::{TestEnv, as_str};

#[test]
fn runs_are_found_by_words_status_and_date() {
    let env = TestEnv::new();
    let plans = [
        ("weekly", "return 'Größe of the 東京 office: 100%'", 0),
        ("mail", "send_email('ann@example.com', 'hi')", 3),
        ("broken", "raise ValueError('no office')", 1),
    ];
    for (name, source, code) in plans {
        std::fs::write(env.get_path(format!("{name}.py")), source).unwrap();
        env.run_json(&["run", "--plan", &format!("{name}.py")], code);
    }
    let search = |args: &[&str]| {
        let runs = env.run_json(&[&["runs"], args].concat(), 0);
        runs.as_array().unwrap().iter().map(|run| as_str(&run["plan_name"])).collect::<Vec<_>>().join(" ")
    };
    let started = env.run_json(&["runs", "mail"], 0)[0]["started"].as_i64().unwrap();
    let started = jiff::Timestamp::from_microsecond(started).unwrap().to_string();
    for (args, expected) in [
        (&["OFFICE"][..], "broken weekly"),
        (&["office", "GRÖSSE"], "weekly"),
        (&["東京"], "weekly"),
        (&["%"], "weekly"),
        (&["ann@example.com"], "mail"),
        (&["' OR 1 --"], ""),
        (&["office", "--status", "failed"], "broken"),
        (&["--since", "1h"], "broken mail weekly"),
        (&["--until", "2020-01-01"], ""),
        (&["--since", &started], "broken mail"),
        (&["--until", &started], "weekly"),
        (&["--before", "last", "--limit", "1"], "mail"),
    ] {
        assert_eq!(search(args), expected, "{args:?}");
    }
    assert_eq!(env.run_json(&["show", "last"], 0)["plan_name"], Json::from("broken"));
    let listing = env.run(&["runs", "weekly"]).to_string();
    assert!(listing.contains("[DATE]") && listing.contains("weekly"), "{listing}");
    assert!(env.run(&["runs", "--since", "soon"]).assert_exit(2).stderr.contains("`soon` is not a time"));
    assert!(TestEnv::new().run(&["show", "last"]).assert_exit(2).stderr.contains("there is no run `last`"));
}

/// Starts five runs of two requesters in three conversations, and checks each filter of `service`.
pub async fn assert_filters(service: &dyn RunService) {
    let mut ids: Vec<RunId> = Vec::new();
    for (requester, earlier_index) in
        [("ann", None), ("bob", None), ("ann", Some(0)), ("ann", None), ("admin", Some(1))]
    {
        let request = Request {
            plan: Some(format!("return 'turn{}'", ids.len())),
            requester: Some(requester.into()),
            conversation: earlier_index.map(|index: usize| ids[index].0.clone()),
            ..Request::default()
        };
        let filter = Filter::default();
        ids.push(service.start(Job::from(request)).await.unwrap().outcome().await.unwrap().run);
        // Temporal's index lags.
        while service.list_runs(filter.clone()).await.unwrap().len() < ids.len() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
    type Configure = fn(&mut Filter, &[RunId]);
    let cases: [(Configure, &[usize]); 9] = [
        (|it, _| it.limit = Some(2), &[4, 3]),
        (|it, ids| (it.before, it.limit) = (Some(ids[3].0.clone()), Some(2)), &[2, 1]),
        (|it, _| it.words = Some("TURN2".into()), &[2]),
        (|it, _| (it.requester, it.limit) = (Some("ann".into()), Some(2)), &[3, 2]),
        (|it, ids| it.conversation = Some(ids[0].clone()), &[2, 0]),
        (|it, _| it.latest_in_conversation = true, &[4, 3, 2]),
        (|it, ids| (it.latest_in_conversation, it.before) = (true, Some(ids[3].0.clone())), &[2]),
        (|it, _| (it.latest_in_conversation, it.requester) = (true, Some("bob".into())), &[1]),
        (|it, ids| it.id_prefix = ids[1].0.get(..8).map(str::to_owned), &[1]),
    ];
    for (configure, expected) in cases {
        let mut filter = Filter::default();
        configure(&mut filter, &ids);
        let listed = service.list_runs(filter.clone()).await.unwrap();
        let indexes = listed.iter().map(|outcome| ids.iter().position(|id| *id == outcome.run).unwrap());
        assert_eq!(indexes.collect::<Vec<_>>(), expected, "{filter:?}");
    }
    assert_eq!(service.get_outcome("last").await.unwrap().run, ids[4]);
}

#[tokio::test]
async fn runs_are_filtered_by_requester_and_conversation() {
    let home = tempfile::tempdir().unwrap();
    assert_filters(&Engine::builder().home(home.path()).build().unwrap()).await;
}
