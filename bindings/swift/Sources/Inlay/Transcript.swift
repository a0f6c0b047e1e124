internal import CInlay

extension Session {
    /// The chat's transcript.
    public var messages: [Message] {
        get throws { try messagesJSON.decode() }
    }

    /// The chat's transcript with every key that it was given, as ``chat(json:options:)`` takes it.
    public var messagesJSON: JSON {
        get throws { JSON(String(characters: try fetchArray { il_session_messages(handle, $0, $1, $2, $3) })) }
    }

    /// How many messages the transcript has. A reply counts from its first token.
    public var messageCount: Int {
        get throws { try fetch(0) { il_session_message_count(handle, $0, $1) } }
    }

    /// Takes back the last `count` messages. Like the other edits it runs nothing: the next job runs what has changed.
    public func undo(_ count: Int) throws {
        guard count >= 0 else { throw InlayError(.invalidArgument, "can't undo \(count) messages") }
        try check { il_session_undo(handle, count, $0) }
    }

    /// Replaces the system prompt, or gives the chat one. An empty text removes it.
    public func setSystemPrompt(_ text: String) throws {
        try check { il_session_set_system_prompt(handle, text, text.utf8.count, $0) }
    }

    /// Cuts the last reply to the start of it that a player heard before interrupting, such as `text.prefix(12)`.
    ///
    /// Only the length of `heard` is used, so take it from the reply's own text. "" removes the reply, if there is one.
    public func cutReply(to heard: some StringProtocol) throws {
        try check { il_session_cut_reply(handle, heard.utf8.count, $0) }
    }
}
