/// A message of a chat. It is coded in the form that transformers takes.
public struct Message: Hashable, Sendable {
    /// Who speaks. A model's template may know other roles, so any text is one.
    public struct Role: RawRepresentable, Hashable, Sendable, Codable, ExpressibleByStringLiteral {
        /// The name that the template sees.
        public let rawValue: String

        /// Takes any name.
        public init(rawValue: String) { self.rawValue = rawValue }

        /// Takes any name, as a literal.
        public init(stringLiteral name: String) { self.init(rawValue: name) }

        /// The instructions that come before the chat.
        public static let system: Self = "system"
        /// The one who asks.
        public static let user: Self = "user"
        /// The model.
        public static let assistant: Self = "assistant"
        /// The result of a tool's call.
        public static let tool: Self = "tool"
    }

    /// Who speaks.
    public var role: Role
    /// The text. It never becomes a control token.
    public var content: String
    /// What a thinking model wrote before its answer.
    public var reasoning: String?
    /// The tools that the model called.
    public var toolCalls: [ToolCall]

    /// Makes a message.
    public init(role: Role, content: String, reasoning: String? = nil, toolCalls: [ToolCall] = []) {
        self.role = role
        self.content = content
        self.reasoning = reasoning
        self.toolCalls = toolCalls
    }
}

extension Message: Codable {
    private enum CodingKeys: String, CodingKey {
        case role, content
        case reasoning = "reasoning_content"
        case toolCalls = "tool_calls"
    }

    private struct Part: Decodable {
        let type, text: String
    }

    /// Content in parts is joined, and a tool's result that is not text becomes its JSON.
    public init(from decoder: any Decoder) throws {
        let container = try decoder.container(keyedBy: CodingKeys.self)
        role = try container.decode(Role.self, forKey: .role)
        reasoning = try container.decodeIfPresent(String.self, forKey: .reasoning)
        toolCalls = try container.decodeIfPresent([ToolCall].self, forKey: .toolCalls) ?? []
        if let parts = try? container.decode([Part].self, forKey: .content), !parts.isEmpty {
            content = parts.map(\.text).joined()
        } else {
            content = try container.decodeIfPresent(JSONValue.self, forKey: .content)?.text ?? ""
        }
    }

    /// Leaves out what the message doesn't have, because templates test for the keys.
    public func encode(to encoder: any Encoder) throws {
        var container = encoder.container(keyedBy: CodingKeys.self)
        try container.encode(role, forKey: .role)
        try container.encode(content, forKey: .content)
        try container.encodeIfPresent(reasoning, forKey: .reasoning)
        try container.encodeIfPresent(toolCalls.isEmpty ? nil : toolCalls, forKey: .toolCalls)
    }
}

/// A model's call of a tool. Answer it by saying the result with the role ``Message/Role/tool``.
public struct ToolCall: Hashable, Sendable {
    /// The tool.
    public var name: String
    /// An object that satisfies the tool's `parameters`, with its keys sorted.
    public var arguments: JSON

    /// Makes a call, for a transcript.
    public init(name: String, arguments: JSON) {
        self.name = name
        self.arguments = arguments
    }
}

extension ToolCall: Codable {
    private struct Coded: Codable {
        struct Function: Codable {
            let name: String
            let arguments: JSONValue?
        }

        let type: String?
        let function: Function
    }

    /// Reads `{"type": "function", "function": {"name": …, "arguments": …}}`.
    public init(from decoder: any Decoder) throws {
        let function = try Coded(from: decoder).function
        self.init(name: function.name, arguments: JSON(try function.arguments?.text ?? "{}"))
    }

    /// Writes the same form.
    public func encode(to encoder: any Encoder) throws {
        guard let parsed = try? arguments.decode(as: JSONValue.self) else {
            throw InlayError(.invalidArgument, "the arguments of the call of `\(name)` are not JSON")
        }
        try Coded(type: "function", function: .init(name: name, arguments: parsed)).encode(to: encoder)
    }
}

extension JSONValue {
    /// A string as it is, and anything else as JSON.
    fileprivate var text: String {
        get throws {
            if case .string(let text) = self { text } else { try JSON(encoding: self).text }
        }
    }
}
