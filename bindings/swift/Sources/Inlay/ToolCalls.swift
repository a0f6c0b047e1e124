internal import CInlay

extension Job where Value == Reply {
    /// One argument of a call in ``Reply/toolCalls``, once the job has ended, or `nil` if the call lacks it.
    ///
    /// A string comes as its own text, and any other value as JSON. `name` may also be a JSON Pointer such as
    /// "/target/x".
    public func toolArgument(_ name: String, ofCall index: Int) throws -> String? {
        guard index >= 0 else { throw InlayError(.invalidArgument, "there is no call \(index)") }
        return try core.handle.toolArgument(name.withoutNUL("name"), ofCall: index)
    }
}

extension il_job {
    var toolCalls: [ToolCall] {
        get throws {
            let count: Int = try fetch(0) { il_job_tool_call_count(self, $0, $1) }
            return try (0..<count).map { index in
                let name = String(characters: try fetchArray { il_job_tool_name(self, index, $0, $1, $2, $3) })
                let arguments = try JSON(toolArgument("", ofCall: index) ?? "{}").decode(as: JSONValue.self)
                // With sorted keys it equals the same call in a `Message`.
                return ToolCall(name: name, arguments: try JSON(encoding: arguments))
            }
        }
    }

    fileprivate func toolArgument(_ name: String, ofCall index: Int) throws -> String? {
        var found: Int32 = 0
        let value = String(
            characters: try fetchArray { il_job_tool_argument(self, index, name, $0, $1, $2, &found, $3) })
        return found == 0 ? nil : value
    }
}
