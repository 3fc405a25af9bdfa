//! Two functions as tools, run from a saved plan or, given a model, from a goal.
//!
//!     cargo run --example library
//!     cargo run --example library -- ollama:qwen3:8b

use planrail::{Decision, Engine, Function, Job, Notice, Update};
use schemars::JsonSchema;
use serde::Deserialize;

const PLAN: &str = r#"
prices = {city: price(city, 2) for city in ["Jaipur", "Jodhpur"]}
city = min(prices, key=lambda city: prices[city])
return f"{book(city, 2)}, for Rs {prices[city]:,}"
"#;

#[derive(Deserialize, JsonSchema)]
struct Stay {
    city: String,
    nights: u32,
}

async fn get_price(stay: Stay) -> Result<u32, String> {
    match stay.city.as_str() {
        "Jaipur" => Ok(5000 * stay.nights),
        "Jodhpur" => Ok(4500 * stay.nights),
        city => Err(format!("no hotels in {city}")),
    }
}

async fn book_stay(stay: Stay) -> Result<String, String> {
    Ok(format!("Booked {} nights in {}", stay.nights, stay.city))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let builder = Engine::builder()
        .function(Function::new("price", "The price of a hotel stay in rupees.", get_price).read_only())
        .function(Function::new("book", "Books a hotel stay.", book_stay));
    let (engine, job) = match std::env::args().nth(1) {
        Some(model) => (
            builder.model(model.parse()?).build()?,
            Job::goal("Book two nights in Jaipur or Jodhpur, whichever is cheaper."),
        ),
        None => (builder.build()?, Job::plan(PLAN)),
    };

    let mut run = engine.start(job).await?;
    while let Some(update) = run.next().await {
        match update {
            Update::Notice(Notice::CallEnded { name, args, text, .. }) => println!("{name} {args} -> {text}"),
            Update::Notice(_) => {}
            // `book` is a write, so it requires approval. A real program would prompt its user.
            Update::Waiting(questions) => {
                run.decide(questions.into_iter().map(|question| (question.id, Decision::Approve)).collect())
                    .await?;
            }
        }
    }
    println!("{}", serde_json::to_string_pretty(&run.outcome().await?)?);
    engine.shutdown().await;
    Ok(())
}
