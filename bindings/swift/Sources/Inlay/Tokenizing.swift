internal import CInlay

extension Model {
    /// Turns text into tokens.
    public func tokenize(_ text: String, options: TokenizeOptions = .init()) throws -> [Token] {
        try convert(text, options) { il_tokenize($0, $1, $2, $3, $4, $5, $6, $7) }
    }

    /// Turns tokens into text, control tokens too unless `skipSpecial` is set. Bytes that aren't UTF-8 become U+FFFD.
    public func detokenize(_ tokens: [Token], options: DetokenizeOptions = .init()) throws -> String {
        try options.lend { options in
            String(characters: try fetchArray { il_detokenize(handle, tokens, tokens.count, options, $0, $1, $2, $3) })
        }
    }

    /// The tokens that ``Session/chat(_:options:)`` would run.
    public func tokenizeChat(_ messages: [Message], options: GenerateOptions = .init()) throws -> [Token] {
        try tokenizeChat(json: JSON(encoding: messages), options: options)
    }

    /// The tokens that ``Session/chat(json:options:)`` would run.
    public func tokenizeChat(json messages: JSON, options: GenerateOptions = .init()) throws -> [Token] {
        try convert(messages.text, options) { il_chat_tokenize($0, $1, $2, $3, $4, $5, $6, $7) }
    }

    /// The text that ``Session/chat(_:options:)`` would tokenise, for reading.
    public func renderChat(_ messages: [Message], options: GenerateOptions = .init()) throws -> String {
        try renderChat(json: JSON(encoding: messages), options: options)
    }

    /// The text that ``Session/chat(json:options:)`` would tokenise, for reading.
    public func renderChat(json messages: JSON, options: GenerateOptions = .init()) throws -> String {
        String(characters: try convert(messages.text, options) { il_chat_render($0, $1, $2, $3, $4, $5, $6, $7) })
    }

    private func convert<Element: BitwiseCopyable>(
        _ text: String, _ options: some Options,
        _ call: (il_model, String, Int, il_options, Out<Element>?, Int, Out<Int>, Out<il_error>) -> il_status
    ) throws -> [Element] {
        let length = text.utf8.count
        return try options.lend { options in
            // This much room nearly always spares doing the work twice.
            try fetchArray(expecting: length + 1024) { call(handle, text, length, options, $0, $1, $2, $3) }
        }
    }
}
