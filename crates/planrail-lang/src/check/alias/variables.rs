//! Reads, assignments and mutations of variables, in the abstract domain. A link is stored at both of its ends.

use super::AliasAnalysis;
use super::facts::{Alias, AliasFacts, Annotation, AnnotationKind, MAX_ALIASES, ValueKind, insert_unique};
use super::path::{Path, PathSegment};
use crate::program::Name;

impl AliasAnalysis {
    /// The value of `name`: it has a link to the variable, and all of the variable's own links.
    pub(super) fn read_variable(&self, name: Name) -> AliasFacts {
        let mut value = self.flow.get(name.0).clone();
        if !value.kind.is_scalar() && value.kind != ValueKind::Unassigned {
            value.aliases.push(Alias { value_path: Path::EMPTY, name, path: Path::EMPTY });
            for (left, right) in &value.duplicates {
                let both_ways = [(left, right), (right, left)];
                value.aliases.extend(both_ways.map(|(value_path, path)| Alias {
                    value_path: *value_path,
                    name,
                    path: *path,
                }));
            }
        }
        value
    }

    pub(super) fn assign_variable(&mut self, name: Name, mut value: AliasFacts) {
        self.release_variable(name);
        value.aliases.retain(|alias| alias.name != name);
        let empty = AliasFacts { loop_key: value.loop_key, ..AliasFacts::new(value.kind) };
        let has_contents = value != empty;
        self.flow.set(name.0, empty);
        if has_contents {
            self.add_contents(name, value);
        }
    }

    pub(super) fn release_variable(&mut self, name: Name) {
        if *self.flow.get(name.0) == AliasFacts::default() {
            return;
        }
        for other in self.flow.get(name.0).aliases.iter().map(|alias| alias.name).collect::<Vec<_>>() {
            self.flow.get_mut(other.0).aliases.retain(|alias| alias.name != name);
        }
        self.flow.set(name.0, AliasFacts::default());
    }

    /// Assigns `value` to a variable that exists only in the analysis, so that later mutations annotate it.
    pub(super) fn push_synthetic_variable(&mut self, value: AliasFacts) -> Name {
        let name = Name(u32::MAX - self.synthetic_variable_count);
        self.synthetic_variable_count += 1;
        self.assign_variable(name, value);
        name
    }

    /// Releases the synthetic variables after the first `count`, and removes the links of `value` to them.
    pub(super) fn truncate_synthetic_variables(&mut self, count: u32, value: &mut AliasFacts) {
        while self.synthetic_variable_count > count {
            self.synthetic_variable_count -= 1;
            let name = Name(u32::MAX - self.synthetic_variable_count);
            self.release_variable(name);
            value.aliases.retain(|alias| alias.name != name);
        }
    }

    /// Whether a value other than `name` itself may contain the object that is in `name`.
    pub(super) fn is_shared(&self, name: Name) -> bool {
        self.is_escaped(name) || self.flow.get(name.0).aliases.iter().any(|alias| alias.value_path.is_empty())
    }

    /// Adds `stored` to the object in `name` and to its aliases, other than `exempt`. Returns those aliases.
    pub(super) fn store_in_object(
        &mut self,
        name: Name,
        mut stored: AliasFacts,
        exempt: Option<Name>,
    ) -> Vec<Alias> {
        if self.is_escaped(name) {
            self.escape_aliases(&mut stored);
        }
        let mut aliases = self.flow.get(name.0).aliases.clone();
        aliases.retain(|alias| alias.value_path.is_empty() && Some(alias.name) != exempt);
        self.add_contents(name, stored.clone());
        // An alias that reads this version from a log gets its children too, which may be out of date.
        stored.annotations = self.flow.get(name.0).annotations.clone();
        for alias in &aliases {
            self.add_contents(
                alias.name,
                alias.path.iter().rev().fold(stored.clone(), |inner, segment| inner.wrap(segment)),
            );
        }
        aliases
    }

    /// Adds the annotation `stale` to the object in `name`, in `aliases` and in every variable that it may have escaped to.
    pub(super) fn annotate_aliases(&mut self, name: Name, aliases: Vec<Alias>, stale: AnnotationKind) {
        for Alias { name, path, .. } in aliases {
            self.update_variable(name, |facts| {
                facts.add_annotation(Annotation { path, is_recursive: false, kind: stale })
            });
        }
        if !self.is_escaped(name) {
            return;
        }
        let mut kinds = vec![stale.without_span()];
        self.flow
            .get(name.0)
            .annotations
            .iter()
            .for_each(|annotation| insert_unique(&mut kinds, annotation.kind.without_span()));
        for other in self.escaped_names.clone() {
            let facts = self.flow.get(other.0);
            let annotations = facts.escaped.iter().flat_map(|&path| {
                kinds.iter().map(move |&kind| Annotation { path, is_recursive: true, kind })
            });
            let missing: Vec<_> =
                annotations.filter(|annotation| !facts.annotations.contains(annotation)).collect();
            if !missing.is_empty() {
                self.update_variable(other, |facts| {
                    missing.into_iter().for_each(|annotation| facts.add_annotation(annotation))
                });
            }
        }
        self.update_variable(name, AliasFacts::clear_top_level_staleness);
    }

    /// Replaces each link of `value` with an escape at both ends.
    pub(super) fn escape_aliases(&mut self, value: &mut AliasFacts) {
        value.has_truncated_aliases = false;
        for alias in std::mem::take(&mut value.aliases) {
            self.update_variable(alias.name, |facts| facts.add_escape(alias.path));
            value.add_escape(alias.value_path);
        }
    }

    /// Makes every link of `name` redundant, so that no more are added below it.
    pub(super) fn widen_variable(&mut self, name: Name) {
        let mut facts = self.flow.get(name.0).clone();
        facts.aliases.retain(|alias| {
            !alias.value_path.contains(PathSegment::VIEW) && !alias.path.contains(PathSegment::VIEW)
        });
        self.escape_aliases(&mut facts);
        let paths = facts.escaped.into_iter().chain(facts.duplicates.into_iter().flat_map(<[Path; 2]>::from));
        self.update_variable(name, |facts| paths.for_each(|path| facts.add_escape(path)));
    }

    pub(super) fn update_variable(&mut self, name: Name, change: impl FnOnce(&mut AliasFacts)) {
        let facts = self.flow.get_mut(name.0);
        change(facts);
        self.escaped_names.extend((!facts.escaped.is_empty()).then_some(name));
        self.stale_names.extend(facts.annotations.iter().any(Annotation::is_stale).then_some(name));
    }

    pub(super) fn is_escaped(&self, name: Name) -> bool {
        self.flow.get(name.0).escaped.iter().any(|path| path.is_empty())
    }

    /// Adds the objects of `value` to those that `name` already contains.
    fn add_contents(&mut self, name: Name, mut value: AliasFacts) {
        if value.has_truncated_aliases {
            self.escape_aliases(&mut value);
        }
        let (aliases, previous) = (std::mem::take(&mut value.aliases), self.flow.get(name.0).clone());
        let mut own =
            AliasFacts { kind: previous.kind, loop_key: previous.loop_key, ..previous.union(value) };
        for alias in aliases {
            let link_count = own.aliases.len().max(self.flow.get(alias.name.0).aliases.len());
            let is_implied = own.is_escaped_at(alias.value_path)
                && self.flow.get(alias.name.0).is_escaped_at(alias.path)
                && !alias.is_top_level();
            if alias.name == name {
                if !alias.value_path.contains(PathSegment::VIEW) && !alias.path.contains(PathSegment::VIEW) {
                    own.add_duplicate(alias.value_path, alias.path);
                }
            } else if own.aliases.contains(&alias) || is_implied {
                continue;
            } else if link_count < MAX_ALIASES {
                let reverse = Alias { value_path: alias.path, name, path: alias.value_path };
                insert_unique(&mut self.flow.get_mut(alias.name.0).aliases, reverse);
                own.aliases.push(alias);
            } else {
                self.update_variable(alias.name, |other| other.add_escape(alias.path));
                own.add_escape(alias.value_path);
            }
        }
        self.update_variable(name, |facts| *facts = own);
    }
}
