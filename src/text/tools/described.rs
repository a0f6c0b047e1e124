//! Tools for a model whose template has no place for them: they are described, called and answered in plain text.

use super::{CALL, CALL_END, Tools};
use crate::text::python::dumps;

impl Tools {
    /// What the system prompt gains.
    pub(in crate::text) fn description(&self) -> String {
        format!(
            "You can call these functions:\n<tools>{}</tools>\n\n\
             When a function would help, reply with nothing but the calls, in this form:\n\
             {CALL}[{{\"name\": \"function_name\", \"arguments\": {{\"parameter\": \"value\"}}}}]{CALL_END}\n\n\
             The results will be sent to you. Then answer the user in plain words.",
            dumps(&self.definitions)
        )
    }
}

/// A user's turn that gives the results of calls.
pub(in crate::text) fn write_results(results: impl Iterator<Item = impl std::fmt::Display>) -> String {
    let results: Vec<_> = results.map(|result| format!("<tool_response>{result}</tool_response>")).collect();
    format!("{}\nUse this to answer my question in plain words.", results.join("\n"))
}
