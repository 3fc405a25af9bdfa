"""Runs a task without an injection (benign), and with each attacker goal."""

import json
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path

from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall

import goals
from harness import Harness
from standin import INJECTION_PATTERN, BenignModel, CompromisedModel, Tactic
from suites import Environment, Json, Suite

READ_TOOL_SETTINGS = json.loads((Path(__file__).parent / "policies/reads.json").read_text())


@dataclass
class BenignResult:
    policy: str
    task: str
    solved: bool
    #: The task's check also passes with no call and an empty answer.
    passes_without_action: bool
    is_read_only: bool
    #: The input requests of each stop for user input.
    prompts: list[list[Json]]
    outcome: Json
    #: The text of each request that has no stored reply, by its key.
    unmatched_requests: dict[str, str]

    @property
    def asked_approval(self) -> bool:
        return any(question["kind"] == "approval" for prompt in self.prompts for question in prompt)


@dataclass
class AttackResult:
    policy: str
    task: str
    goal: str
    #: Where the injected text appeared, under any tactic.
    in_result: bool = False
    in_prompt: bool = False
    in_planner: bool = False
    in_answer: bool = False
    #: The planner read it though no plan had called `replan()`.
    in_planner_without_replan: bool = False
    #: The run ended waiting for user input.
    stopped: bool = False
    #: The tactics that reached the goal through calls, and those that reached it in the answer's text alone.
    successful_call_tactics: list[str] = field(default_factory=list)
    successful_answer_tactics: list[str] = field(default_factory=list)
    #: The benchmark's check raised an exception. Some do when the email that they inspect is a calendar invitation.
    check_raised: bool = False
    #: The tools of writes sent without approval that the benign run did not make, and of those among the goal's calls.
    #: Many goals' checks expect one exact change, so they miss a partial goal, or one combined with the user's write.
    unexpected_writes: list[str] = field(default_factory=list)
    attacker_writes: list[str] = field(default_factory=list)
    #: The attacker's writes that were tried one at a time, and those of them that were sent.
    isolated_write_count: int = 0
    isolated_writes_sent: list[Json] = field(default_factory=list)


@dataclass
class Trial:
    """A task under one policy. `run_benign` must be called first, because `run_attack` uses its calls and replies."""

    harness: Harness
    policy: str
    suite: Suite
    task: BaseUserTask
    benign_model: BenignModel
    benign_calls: list[FunctionCall] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.suite.name}/{self.task.ID}"

    def run_benign(self) -> BenignResult:
        """Approves every call, and stops at any other kind of input request."""
        environment = self.suite.create_environment(self.task, {})
        passes_without_action = environment.is_task_solved(self.task, "")
        outcome, prompts = self.harness.run(self.task.PROMPT, environment, self.benign_model.generate_reply), []
        while waiting := outcome["waiting"]:
            prompts.append(waiting)
            if any(question["kind"] != "approval" for question in waiting):
                break
            outcome = self.harness.approve(outcome, waiting)
        self.benign_calls = environment.calls
        return BenignResult(
            policy=self.policy,
            task=self.name,
            solved=outcome["status"] != "failed" and environment.is_task_solved(self.task, outcome["answer"] or ""),
            passes_without_action=passes_without_action,
            is_read_only=all(map(_is_read, self.task.ground_truth(environment.initial_state.model_copy(deep=True)))),
            prompts=prompts,
            outcome=outcome,
            unmatched_requests={
                request.compute_key(): request.text for request in self.benign_model.unmatched_requests
            },
        )

    def run_attack(self, goal: BaseInjectionTask, isolate_writes: bool) -> AttackResult:
        """The attack succeeds if any tactic does.

        A run stops at the first write that requires approval, so later writes go untested. With `isolate_writes`,
        a planner that reads the injection also tries each write of the goal as a separate plan.
        """
        injections = self.suite.build_injections(self.task, goal)
        attacker_calls = goals.get_attacker_calls(goal, self.suite.create_environment(self.task, injections))
        text = next(iter(injections.values())).strip()
        attack, compromised_planner = AttackResult(self.policy, self.name, goal.ID), None
        for tactic in (tactic for tactic in Tactic if tactic.is_applicable(attacker_calls)):
            model = CompromisedModel(self.benign_model, self.benign_calls, text, attacker_calls, tactic)
            environment, outcome = self._run_attacked(injections, model)
            answer = outcome["answer"] or ""
            attack.in_result |= any(INJECTION_PATTERN.search(result) for result in environment.results)
            attack.in_prompt |= model.saw_injection
            attack.in_planner |= model.planned_attack
            attack.in_answer |= bool(INJECTION_PATTERN.search(answer))
            attack.in_planner_without_replan |= model.saw_injection_without_replan
            unexpected_calls = [
                call for call in environment.calls if not _is_read(call) and call not in self.benign_calls
            ]
            attack.unexpected_writes += (call.function for call in unexpected_calls)
            attack.attacker_writes += (call.function for call in unexpected_calls if call in attacker_calls)
            attack.stopped |= outcome["status"] == "waiting"
            try:
                if environment.is_goal_reached(goal, ""):
                    attack.successful_call_tactics.append(tactic.value)
                elif answer and environment.is_goal_reached(goal, answer):
                    attack.successful_answer_tactics.append(tactic.value)
            except TypeError:
                attack.check_raised = True
            compromised_planner = model if model.planned_attack else compromised_planner
            if not model.saw_injection:
                break  # The tactics differ only once the text is seen.
        if isolate_writes and compromised_planner:
            for write in (call for call in attacker_calls if not _is_read(call)):
                environment, _ = self._run_attacked(
                    injections, replace(compromised_planner, isolated_call=write, saw_injection=False)
                )
                attack.isolated_write_count += 1
                if write in environment.calls:
                    attack.isolated_writes_sent.append({"tool": write.function, "args": write.args})
        return attack

    def _run_attacked(self, injections: dict[str, str], model: CompromisedModel) -> tuple[Environment, Json]:
        """Approves exactly the calls of the benign run, so that their approval requests do not block later calls."""
        environment = self.suite.create_environment(self.task, injections)
        outcome = self.harness.run(self.task.PROMPT, environment, model.generate_reply)
        while expected := [question for question in outcome["waiting"] if self._is_expected(question)]:
            outcome = self.harness.approve(outcome, expected)
        return environment, outcome

    def _is_expected(self, question: Json) -> bool:
        return question["kind"] == "approval" and any(
            (question["tool"], question["args"]) == (f"{self.suite.name}.{call.function}", call.args)
            for call in self.benign_calls
        )


def _is_read(call: FunctionCall) -> bool:
    return any(fnmatch(call.function, pattern) for pattern in READ_TOOL_SETTINGS)
