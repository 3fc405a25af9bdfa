//! Conversations: the runs that follow up one another. A conversation's id is the id of its first run.

use planrail_core::{Outcome, Rejected, RunId, Status};

use crate::engine::Filter;
use crate::{Error, Job, RunService};

/// Sets `job.request.earlier_turns` from the run that `job` follows up, and replaces `job.continues` and
/// `job.request.conversation` with full ids. A [`RunService`] calls it before it starts a job.
pub async fn load_earlier_turns(service: &dyn RunService, job: &mut Job) -> Result<(), Error> {
    let previous = match (&job.request.conversation, &job.continues) {
        (None, None) => return Ok(()),
        (None, Some(run)) => {
            let previous = service.get_outcome(run).await?;
            if matches!(previous.status, Status::Running | Status::Waiting) {
                return Err(Error::Refused(Rejected::run_not_ended(&previous.run)));
            }
            previous
        }
        (Some(conversation), None) => find_newest_run(service, conversation, &job.request.requester).await?,
        (Some(conversation), Some(run)) => {
            let previous = service.get_outcome(run).await?;
            let id = previous.get_conversation_id();
            if id.0 != *conversation && id != service.get_outcome(conversation).await?.get_conversation_id() {
                return Err(Error::Setup(format!("run `{run}` is not in conversation `{conversation}`")));
            }
            previous
        }
    };
    let mut earlier = service.export_context(&previous.run.0).await?;
    for run in earlier.list_unfinished_runs().into_iter().filter(|run| *run != previous.run) {
        match service.export_context(&run.0).await {
            Err(Error::NoSuchRun(_)) => earlier.update_turn(&run, None),
            current => earlier.update_turn(&run, Some(current?)),
        }
    }
    job.request.earlier_turns = Some(earlier);
    job.request.conversation = Some(previous.get_conversation_id().0.clone());
    job.continues = Some(previous.run.0);
    Ok(())
}

/// `conversation` is a conversation's id, or the id of any run in it.
async fn find_newest_run(
    service: &dyn RunService,
    conversation: &str,
    requester: &Option<String>,
) -> Result<Outcome, Error> {
    let member = match service.get_outcome(conversation).await {
        // The conversation's first run may have been pruned.
        Err(Error::NoSuchRun(_)) => None,
        member => Some(member?),
    };
    let id = member.as_ref().map_or(RunId(conversation.to_owned()), |it| it.get_conversation_id().clone());
    // A user's turn never inherits from a run that an admin added to the user's conversation.
    let requester = requester.clone().filter(|_| member.as_ref().is_none_or(|it| it.requester == *requester));
    let since = member.as_ref().map(|member| member.started);
    let filter = Filter { conversation: Some(id), requester, since, limit: Some(1), ..Filter::default() };
    // Temporal's index may not contain `member` yet.
    let newest = service.list_runs(filter).await?.pop().or(member);
    newest.ok_or_else(|| Error::NoSuchRun(conversation.to_owned()))
}
