//! Plans that arrive in chunks, and randomly mutated plans.

use std::sync::Arc;

use planrail_lang::{CheckInputs, Checker, check, render};

use super::catalog;

#[test]
fn statement_is_emitted_once_it_is_complete() {
    let mut checker = Checker::new(catalog(), CheckInputs::default());
    let pieces = [
        "a = echo(1)",
        "\n",
        "if a:\n  b = echo(\n2)\n",
        "else: pass\n",
        "c = 3\n",
        "d = nothing\n",
        "e = 5\n",
    ];
    assert_eq!(pieces.map(|piece| checker.feed(piece).len()), [0, 1, 0, 0, 2, 0, 0]);
}

const PLANS: [&str; 4] = [
    "# trip\nfare = flight('Delhi', to=\"Jaipur\")  # é\nstays = [hotel(c, n) for c, n in [('a', 2), ('b', 3)] if n > 1]\n\
     assert sum(stays) <= 9e4, f'over {fare:,} {stays[0]!r:>{fare}}'\nreturn ask('''q\n\\u00e9''', *stays, returns={'a': [int]})\n",
    "g = {}\r\nfor o in orders():\r\n\ttry:\r\n\t\tg.setdefault(o.id, []).append(o)\r\n\texcept KeyError as e: continue\r\n\
     for k, v in g.items():\n  if not v: break\n  elif k: v.sort(key=lambda o: -o.total)\nelse: x, *y = max(g), {**g}[1][::2]\n",
    include_str!("../../../../../examples/plans/fares.json"),
    include_str!("../../../../../examples/plans/trip.json"),
];

const INSERTS: [&str; 32] = [
    "(", ")", "[", "]", "{", "}", "'", "\"", "'''", "f'", "\\", "\n", "\n  ", "\r", ":", ",", "*", "=", ".",
    "#", "é", "“", "\u{feff}", "0", " for ", " if ", "else", "lambda ", "null", "\\u", "g", "\0",
];

fn mutate_plan(random: &mut fastrand::Rng) -> String {
    let mut text = random.choice(PLANS).unwrap().to_owned();
    for _ in 0..random.usize(..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..12));
        match random.u8(..4) {
            0 => text.replace_range(start..end, ""),
            1 => text.replace_range(start..end, random.choice(INSERTS).unwrap()),
            2 => text.insert_str(start, random.choice(INSERTS).unwrap()),
            _ => text.insert_str(
                text.floor_char_boundary(random.usize(..=text.len())),
                &text.clone().split_off(start).chars().take(20).collect::<String>(),
            ),
        }
    }
    text
}

#[test]
fn mutated_plans_never_panic_and_check_identically_in_any_chunks() {
    let catalog = catalog();
    let rounds = std::env::var("PLANRAIL_PLANS").map_or(1_000, |count| count.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let source = mutate_plan(&mut random);
        let mut checker = Checker::new(catalog.clone(), CheckInputs::default());
        let (mut rest, mut given) = (source.as_str(), Vec::new());
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(1..20)));
            given.extend(checker.feed(piece));
        }
        match (checker.finish(), check(&source, catalog.clone(), CheckInputs::default())) {
            (Ok(streamed), Ok(whole)) => {
                assert!(
                    given.len() <= streamed.body.len()
                        && given.iter().zip(&streamed.body).all(|(a, b)| Arc::ptr_eq(a, b))
                );
                assert_eq!(format!("{streamed:?}"), format!("{whole:?}"), "seed {seed}");
                accepted += 1;
            }
            (streamed, whole) => {
                let errors = whole.unwrap_err();
                assert_eq!(streamed.unwrap_err(), errors, "seed {seed}");
                assert!(
                    errors.iter().all(|error| source.get(error.span.range()).is_some()),
                    "seed {seed}: {errors:?}"
                );
                assert!(render(&errors, &source, "plan", false).starts_with("error"), "seed {seed}");
            }
        }
    }
    assert!((rounds / 5..rounds * 4 / 5).contains(&accepted), "{accepted}");
}
