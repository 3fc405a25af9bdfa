//! The checker on public benchmarks. `PLANRAIL_DATA` names a directory that holds these, unmodified:
//!
//! - `bfcl/`: `berkeley-function-call-leaderboard/bfcl_eval/data` of github.com/ShishirPatil/gorilla at 6ea5797
//! - `nestful/`: `data` of github.com/IBM/NESTFUL at 053cbde
//! - `livemcpbench/tools.json`: from github.com/icip-cas/LiveMCPBench at a928e57

mod bfcl;
mod livemcpbench;
mod nestful;

fn read_data_file(path: &str) -> String {
    let directory =
        std::env::var("PLANRAIL_DATA").expect("PLANRAIL_DATA names the directory of the public data");
    std::fs::read_to_string(std::path::Path::new(&directory).join(path)).unwrap()
}
