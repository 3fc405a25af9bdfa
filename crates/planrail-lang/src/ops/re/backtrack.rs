//! A backtracking matcher with CPython's search order, for the patterns that the linear one cannot run.
//!
//! It counts every instruction and every character that it reads. `fancy-regex` counts only backtracks and does not
//! report them, so a lookahead that rescans a long line would escape both its limit and the plan's fuel.

use regex_syntax::hir::{Class, HirKind};

use super::engine::{Anchor, Groups};
use super::parse::{ASCII, Assertion, Node, Syntax};
use crate::ops::Metered;
use crate::ops::strings::is_alphanumeric;
use crate::value::{Result, fail, unsupported};
use crate::{ErrorClass, Fuel};

/// One operation may take this many steps, and `STEPS_PER_BYTE` more for each byte of its text.
const MAX_STEPS: usize = 10_000_000;
const STEPS_PER_BYTE: usize = 64;
const STEPS_PER_FUEL: usize = 32;
/// The maximum size of the backtracking stack. A frame has 24 bytes.
const MAX_FRAMES: usize = 4_000_000;
/// The content of a register that has not been set.
const UNSET: usize = usize::MAX;

#[derive(Debug)]
pub(super) struct Program {
    instructions: Vec<Instruction>,
    group_count: usize,
    /// The start and end of each group, then the iteration count and the last position of each loop.
    register_count: usize,
    has_ascii_words: bool,
}

#[derive(Debug)]
enum Instruction {
    /// Between `min_count` and `max_count` characters from `set`.
    Characters {
        set: CharacterSet,
        min_count: usize,
        max_count: usize,
        is_lazy: bool,
    },
    Assert(Assertion),
    /// Continues, and resumes at this address on failure.
    Fork(usize),
    Jump(usize),
    SavePosition(usize),
    ResetLoop(usize),
    /// Chooses between another iteration, which starts at the next instruction, and the address `exit`.
    Loop {
        register: usize,
        min_count: usize,
        max_count: usize,
        is_lazy: bool,
        exit: usize,
    },
    /// Starts an iteration.
    CountIteration {
        register: usize,
        min_count: usize,
    },
    /// Runs the following instructions up to an `Accept`, without backtracking into them, and continues at `exit`.
    Submatch {
        distance: usize,
        is_negated: bool,
        consumes: bool,
        exit: usize,
    },
    Backreference {
        group: usize,
        ignores_case: bool,
    },
    /// Fails if the match is empty and `Matcher::requires_progress` is set.
    CheckProgress,
    Accept,
}

#[derive(Debug)]
struct CharacterSet {
    ascii_bits: u128,
    ranges: Vec<(char, char)>,
}

enum Frame {
    Resume {
        address: u32,
        position: usize,
    },
    Restore {
        register: u32,
        value: usize,
    },
    /// A greedy `Characters` at `address` that can give characters back, down to `min_position`.
    Shrink {
        address: u32,
        position: usize,
        min_position: usize,
    },
    /// A lazy `Characters` at `address` that can take `remaining_count` more.
    Grow {
        address: u32,
        position: usize,
        remaining_count: usize,
    },
}

/// The state of the searches of one operation, which share a step limit.
pub(super) struct Matcher<'a> {
    program: &'a Program,
    text: &'a str,
    registers: Vec<usize>,
    stack: Vec<Frame>,
    requires_progress: bool,
    step_count: usize,
    charged_step_count: usize,
}

impl Program {
    pub fn new(syntax: &Syntax, anchor: Anchor) -> Result<Self> {
        let (group_count, has_ascii_words) = (syntax.group_count, syntax.flags & ASCII != 0);
        let instructions = vec![Instruction::SavePosition(0)];
        let mut program =
            Self { instructions, group_count, register_count: 2 * group_count, has_ascii_words };
        program.compile_node(&syntax.root)?;
        program
            .instructions
            .extend((anchor == Anchor::Both).then_some(Instruction::Assert(Assertion::TextEnd)));
        program.instructions.extend([
            Instruction::CheckProgress,
            Instruction::SavePosition(1),
            Instruction::Accept,
        ]);
        Ok(program)
    }

    fn compile_node(&mut self, node: &Node) -> Result<()> {
        match node {
            Node::Set(set) => self.emit_characters(set, 1, 1, false)?,
            Node::Repeat { body, min_count, max_count, is_lazy } if let Node::Set(set) = &**body => {
                self.emit_characters(set, *min_count, *max_count, *is_lazy)?;
            }
            Node::Assertion(assertion) => self.instructions.push(Instruction::Assert(*assertion)),
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.compile_node(node))?,
            Node::Alternation(nodes) => {
                let Some((last, others)) = nodes.split_last() else { return Ok(()) };
                let mut jumps = Vec::new();
                for node in others {
                    let fork = self.reserve_address();
                    self.compile_node(node)?;
                    jumps.push(self.reserve_address());
                    self.patch_instruction(fork, Instruction::Fork);
                }
                self.compile_node(last)?;
                jumps.into_iter().for_each(|jump| self.patch_instruction(jump, Instruction::Jump));
            }
            Node::Capture(group, body) => {
                self.instructions.push(Instruction::SavePosition(2 * group));
                self.compile_node(body)?;
                self.instructions.push(Instruction::SavePosition(2 * group + 1));
            }
            &Node::Repeat { ref body, min_count, max_count, is_lazy } => {
                let register = self.register_count;
                self.register_count += 2;
                self.instructions.push(Instruction::ResetLoop(register));
                let head = self.reserve_address();
                self.instructions.push(Instruction::CountIteration { register, min_count });
                self.compile_node(body)?;
                self.instructions.push(Instruction::Jump(head));
                self.patch_instruction(head, |exit| Instruction::Loop {
                    register,
                    min_count,
                    max_count,
                    is_lazy,
                    exit,
                });
            }
            Node::Atomic(body) => self.compile_submatch(body, 0, false, true)?,
            Node::Lookaround { body, distance, is_negated } => {
                self.compile_submatch(body, *distance, *is_negated, false)?
            }
            &Node::Backreference { group, ignores_case, .. } => {
                self.instructions.push(Instruction::Backreference { group, ignores_case });
            }
        }
        Ok(())
    }

    fn compile_submatch(
        &mut self,
        body: &Node,
        distance: usize,
        is_negated: bool,
        consumes: bool,
    ) -> Result<()> {
        let address = self.reserve_address();
        self.compile_node(body)?;
        self.instructions.push(Instruction::Accept);
        self.patch_instruction(address, |exit| Instruction::Submatch {
            distance,
            is_negated,
            consumes,
            exit,
        });
        Ok(())
    }

    fn emit_characters(
        &mut self,
        set: &str,
        min_count: usize,
        max_count: usize,
        is_lazy: bool,
    ) -> Result<()> {
        let Ok(hir) = regex_syntax::parse(set) else { return unsupported("this character set") };
        let ranges: Vec<_> = match hir.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                class.iter().map(|range| (range.start(), range.end())).collect()
            }
            HirKind::Literal(literal) => {
                String::from_utf8_lossy(&literal.0).chars().map(|c| (c, c)).collect()
            }
            _ => Vec::new(),
        };
        let ascii_codes = ranges.iter().flat_map(|(low, high)| u32::from(*low)..=u32::from(*high).min(127));
        let set = CharacterSet { ascii_bits: ascii_codes.map(|code| 1 << code).sum(), ranges };
        self.instructions.push(Instruction::Characters { set, min_count, max_count, is_lazy });
        Ok(())
    }

    fn reserve_address(&mut self) -> usize {
        self.instructions.push(Instruction::Accept);
        self.instructions.len() - 1
    }

    /// Replaces the instruction at `address`. `build` receives the address of the next instruction to be emitted.
    fn patch_instruction(&mut self, address: usize, build: impl FnOnce(usize) -> Instruction) {
        let instruction = build(self.instructions.len());
        if let Some(slot) = self.instructions.get_mut(address) {
            *slot = instruction;
        }
    }
}

impl CharacterSet {
    fn contains(&self, c: char) -> bool {
        if c.is_ascii() {
            return self.ascii_bits >> u32::from(c) & 1 == 1;
        }
        self.ranges.get(self.ranges.partition_point(|(_, high)| *high < c)).is_some_and(|(low, _)| *low <= c)
    }
}

impl<'a> Matcher<'a> {
    pub fn new(program: &'a Program, text: &'a str) -> Self {
        let (registers, stack) = (Vec::new(), Vec::new());
        Self {
            program,
            text,
            registers,
            stack,
            requires_progress: false,
            step_count: 0,
            charged_step_count: 0,
        }
    }

    /// The first match that starts at the byte offset `start` or, unless `is_anchored`, later.
    /// With `follows_empty_match`, a match at `start` must not be empty.
    pub fn find_at(
        &mut self,
        start: usize,
        is_anchored: bool,
        follows_empty_match: bool,
        fuel: &mut Fuel,
    ) -> Result<Option<Groups>> {
        self.registers.clear();
        self.registers.resize(self.program.register_count, UNSET);
        self.stack.clear();
        self.step_count += self.registers.len();
        let (text, mut groups) = (self.text, None);
        let last_start = if is_anchored { start } else { text.len() };
        for position in (start..=last_start).filter(|position| text.is_char_boundary(*position)) {
            self.requires_progress = follows_empty_match && position == start;
            if self.run(0, position, fuel)?.is_some() {
                groups = Some((0..self.program.group_count).map(|group| self.get_group(group)).collect());
                break;
            }
        }
        self.charge_steps(fuel).map(|()| groups)
    }

    /// Runs from `address` to an `Accept`, and returns the position there. A failure leaves the registers unchanged.
    fn run(&mut self, mut address: usize, mut position: usize, fuel: &mut Fuel) -> Result<Option<usize>> {
        let (program, stack_base) = (self.program, self.stack.len());
        while let Some(instruction) =
            program.instructions.get(address).filter(|it| !matches!(it, Instruction::Accept))
        {
            self.step_count += 1;
            if self.step_count - self.charged_step_count > 4096 {
                self.charge_steps(fuel)?;
            }
            match self.execute(instruction, address, position, fuel)?.or_else(|| self.backtrack(stack_base)) {
                Some(next) => (address, position) = next,
                None => return Ok(None),
            }
        }
        Ok(Some(position))
    }

    /// Returns the next address and position, or `None` if `instruction` fails.
    fn execute(
        &mut self,
        instruction: &Instruction,
        address: usize,
        mut position: usize,
        fuel: &mut Fuel,
    ) -> Result<Option<(usize, usize)>> {
        let (before, after) = self.text.split_at(position);
        let succeeds = match *instruction {
            Instruction::Characters { ref set, min_count, max_count, is_lazy } => {
                let (mut count, mut min_position) = (0, position);
                for c in after
                    .chars()
                    .take(if is_lazy { min_count } else { max_count })
                    .take_while(|c| set.contains(*c))
                {
                    (count, position) = (count + 1, position + c.len_utf8());
                    min_position = if count <= min_count { position } else { min_position };
                }
                self.step_count += count;
                let address = address as u32;
                if count > min_count {
                    self.stack.push(Frame::Shrink { address, position, min_position });
                } else if is_lazy && count == min_count {
                    self.stack.push(Frame::Grow { address, position, remaining_count: max_count - count });
                }
                count >= min_count
            }
            Instruction::Assert(assertion) => self.test_assertion(assertion, before, after),
            Instruction::Fork(alternative) => {
                self.stack.push(Frame::Resume { address: alternative as u32, position });
                true
            }
            Instruction::Jump(target) => return Ok(Some((target, position))),
            Instruction::SavePosition(register) => self.set_registers([(register, position)]),
            Instruction::ResetLoop(register) => self.set_registers([(register, 0), (register + 1, UNSET)]),
            Instruction::CountIteration { register, min_count } => {
                let count = self.get_register(register);
                let last_position = if count < min_count { UNSET } else { position };
                self.set_registers([(register, count + 1), (register + 1, last_position)])
            }
            Instruction::Loop { register, min_count, max_count, is_lazy, exit } => {
                let count = self.get_register(register);
                // An optional iteration that matched the empty string is the last one.
                let (first, second) = match count {
                    _ if count < min_count => (address + 1, None),
                    _ if count >= max_count || self.get_register(register + 1) == position => (exit, None),
                    _ if is_lazy => (exit, Some(address + 1)),
                    _ => (address + 1, Some(exit)),
                };
                self.stack.extend(second.map(|address| Frame::Resume { address: address as u32, position }));
                return Ok(Some((first, position)));
            }
            Instruction::Submatch { distance, is_negated, consumes, exit } => {
                self.step_count += distance.min(before.len());
                let stack_base = self.stack.len();
                let start = distance
                    .checked_sub(1)
                    .map_or(Some(position), |n| Some(before.char_indices().nth_back(n)?.0));
                let end = start.map(|start| self.run(address + 1, start, fuel)).transpose()?.flatten();
                // The submatch's alternatives are discarded. Its captures are undone by a later failure.
                self.stack
                    .extract_if(stack_base.., |frame| !matches!(frame, Frame::Restore { .. }))
                    .for_each(drop);
                let position = end.filter(|_| consumes).unwrap_or(position);
                return Ok((end.is_some() != is_negated).then_some((exit, position)));
            }
            Instruction::Backreference { group, ignores_case } => {
                let mut characters = after.chars();
                let is_equal =
                    |a: char, b: char| a == b || ignores_case && a.to_lowercase().eq(b.to_lowercase());
                let captured = self.get_group(group).and_then(|range| self.text.get(range));
                let succeeds = captured
                    .is_some_and(|it| it.chars().all(|a| characters.next().is_some_and(|b| is_equal(a, b))));
                let length = after.len() - characters.as_str().len();
                (position, self.step_count) = (position + length, self.step_count + length);
                succeeds
            }
            Instruction::CheckProgress => !self.requires_progress || position != self.get_register(0),
            Instruction::Accept => true,
        };
        Ok(succeeds.then_some((address + 1, position)))
    }

    /// Unwinds the stack to the latest alternative above `stack_base`, and returns its address and position.
    fn backtrack(&mut self, stack_base: usize) -> Option<(usize, usize)> {
        while self.stack.len() > stack_base {
            match self.stack.pop()? {
                Frame::Resume { address, position } => return Some((address as usize, position)),
                Frame::Restore { register, value } => *self.registers.get_mut(register as usize)? = value,
                Frame::Shrink { address, position, min_position } => {
                    let position = self.text.floor_char_boundary(position - 1);
                    self.stack.extend((position > min_position).then_some(Frame::Shrink {
                        address,
                        position,
                        min_position,
                    }));
                    return Some((address as usize + 1, position));
                }
                Frame::Grow { address, position, remaining_count } => {
                    if let Some(Instruction::Characters { set, .. }) =
                        self.program.instructions.get(address as usize)
                        && let Some(remaining_count) = remaining_count.checked_sub(1)
                        && let Some(c) =
                            self.text.split_at(position).1.chars().next().filter(|c| set.contains(*c))
                    {
                        let position = position + c.len_utf8();
                        self.stack.push(Frame::Grow { address, position, remaining_count });
                        return Some((address as usize + 1, position));
                    }
                }
            }
        }
        None
    }

    fn test_assertion(&self, assertion: Assertion, before: &str, after: &str) -> bool {
        let is_word =
            |c: char| c == '_' || is_alphanumeric(c) && (c.is_ascii() || !self.program.has_ascii_words);
        match assertion {
            Assertion::TextStart => before.is_empty(),
            Assertion::TextEnd => after.is_empty(),
            Assertion::LineStart => before.is_empty() || before.ends_with('\n'),
            Assertion::LineEnd => after.is_empty() || after.starts_with('\n'),
            Assertion::LastLineEnd => matches!(after, "" | "\n"),
            Assertion::WordBoundary { is_negated } => {
                !self.text.is_empty()
                    && (before.ends_with(is_word) == after.starts_with(is_word)) == is_negated
            }
        }
    }

    fn get_register(&self, register: usize) -> usize {
        self.registers.get(register).copied().unwrap_or(UNSET)
    }

    /// Sets the registers, and records their old values for backtracking. Always succeeds.
    fn set_registers<const N: usize>(&mut self, assignments: [(usize, usize); N]) -> bool {
        for (register, value) in assignments {
            if let Some(slot) = self.registers.get_mut(register) {
                self.stack.push(Frame::Restore {
                    register: register as u32,
                    value: std::mem::replace(slot, value),
                });
            }
        }
        true
    }

    fn get_group(&self, group: usize) -> Option<std::ops::Range<usize>> {
        Some(self.get_register(2 * group)..self.get_register(2 * group + 1))
            .filter(|range| range.end != UNSET)
    }

    fn charge_steps(&mut self, fuel: &mut Fuel) -> Result<()> {
        let max_steps = MAX_STEPS + STEPS_PER_BYTE * self.text.len();
        if self.step_count > max_steps || self.stack.len() > MAX_FRAMES {
            let limit = match self.stack.len() > MAX_FRAMES {
                true => format!("{MAX_FRAMES} backtracking points"),
                false => {
                    format!("{MAX_STEPS} backtracking steps, plus {STEPS_PER_BYTE} for each byte of text")
                }
            };
            return fail(ErrorClass::Limit, format!("a regular expression exceeds the limit of {limit}"));
        }
        let uncharged_count =
            self.step_count - std::mem::replace(&mut self.charged_step_count, self.step_count);
        fuel.charge_items(uncharged_count.div_ceil(STEPS_PER_FUEL))
    }
}
