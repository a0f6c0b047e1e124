//! Putting messages in an order that a template takes.

use std::sync::Arc;

use super::{Abilities, Ability, SEPARATOR};
use crate::text::messages::{calls_of, count_leading_system, role_name, text_of};
use crate::text::tools::write_results;
use crate::text::{Message, Role, append_text, message};

struct Turns<'a> {
    arranged: Vec<Arc<Message>>,
    abilities: Abilities<'a>,
    /// The last message is a user's turn that holds what the user didn't say, so the user's next words join it.
    ends_with_note: bool,
}

/// What the template has no role for becomes a part of a user's turn. Where roles must alternate, empty turns fill in.
pub fn arrange(messages: Vec<Arc<Message>>, abilities: Abilities) -> Vec<Arc<Message>> {
    let mut turns = Turns { arranged: Vec::with_capacity(messages.len()), abilities, ends_with_note: false };
    let (system, rest) = messages.split_at(count_leading_system(&messages));
    turns.push_system_prompt(system);
    for run in rest.chunk_by(|left, right| Role::of(left) == Role::Tool && Role::of(right) == Role::Tool) {
        match Role::of(&run[0]) {
            Role::Tool => turns.push_results(run),
            Role::System if !abilities.has(Ability::LaterSystem) => turns.push_note(&write_event(&run[0])),
            // A transcript may have come from a model with other roles.
            Role::Other if !abilities.knows_role(role_name(&run[0])) => {
                turns.push_note(&format!("[{}: {}]", role_name(&run[0]), text_of(&run[0])));
            }
            Role::User if turns.ends_with_note => {
                turns.push_note(&text_of(&run[0]));
                turns.ends_with_note = false;
            }
            _ => turns.push(run[0].clone()),
        }
    }

    let mut arranged = turns.arranged;
    if !arranged.iter().any(|message| Role::of(message) == Role::User) && !abilities.has(Ability::NoUser) {
        arranged.insert(count_leading_system(&arranged), Arc::new(message("user", "")));
    }
    arranged
}

/// A later system message, as a user's turn tells it.
pub fn write_event(event: &Message) -> String {
    format!("[System: {}]", text_of(event))
}

impl Turns<'_> {
    fn push_system_prompt(&mut self, system: &[Arc<Message>]) {
        let joined = || system.iter().map(|message| text_of(message)).collect::<Vec<_>>().join(SEPARATOR);
        match system {
            [] => {}
            _ if !self.abilities.has(Ability::System) => self.push_note(&joined()),
            [_, _, ..] if !self.abilities.has(Ability::SeveralSystems) => {
                self.arranged.push(Arc::new(message("system", &joined())));
            }
            _ => self.arranged.extend_from_slice(system),
        }
    }

    fn push_results(&mut self, results: &[Arc<Message>]) {
        let follows_calls = self.arranged.last().is_some_and(|last| !calls_of(last).is_empty());
        if self.abilities.has(if follows_calls { Ability::Results } else { Ability::LoneResults }) {
            results.iter().for_each(|result| self.push(result.clone()));
        } else {
            self.push_note(&write_results(results.iter().map(|result| text_of(result))));
        }
    }

    /// Adds text to the user's turn that the chat ends with, or to a new one.
    fn push_note(&mut self, text: &str) {
        match self.arranged.last_mut().filter(|last| Role::of(last) == Role::User) {
            Some(last) => append_text(Arc::make_mut(last), &format!("{SEPARATOR}{text}")),
            None => self.push(Arc::new(message("user", text))),
        }
        self.ends_with_note = true;
    }

    fn push(&mut self, next: Arc<Message>) {
        let last = self.arranged.last();
        let has_only_system = || self.arranged.len() == count_leading_system(&self.arranged);
        // What the template must be able to do to take the two in a row, and whose turn is missing if it can't.
        let needed = match (last.map(|last| Role::of(last)), Role::of(&next)) {
            (Some(Role::User), Role::User) => Some((Ability::UserAfterUser, "assistant")),
            (Some(Role::Tool), Role::User) => Some((Ability::UserAfterResult, "assistant")),
            (Some(Role::Assistant), Role::User) if last.is_some_and(|last| !calls_of(last).is_empty()) => {
                Some((Ability::UserAfterCalls, "assistant"))
            }
            (Some(Role::Assistant), Role::Assistant) => Some((Ability::AssistantAfterAssistant, "user")),
            (_, Role::Assistant) if has_only_system() => Some((Ability::AssistantFirst, "user")),
            _ => None,
        };
        match needed.filter(|&(ability, _)| !self.abilities.has(ability)) {
            Some((_, "user")) => self.push(Arc::new(message("user", ""))),
            Some((_, role)) => self.arranged.push(Arc::new(message(role, ""))),
            None => {}
        }
        self.arranged.push(next);
        self.ends_with_note = false;
    }
}
