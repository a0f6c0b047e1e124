import Foundation
import Inlay
import Testing

@Suite(.timeLimit(.minutes(1))) struct ChatTests {
    @Test func aChatIsEdited() async throws {
        let session = try load().makeSession(options: .init(temperature: 0))
        _ = try session.say("Be brief.", as: .system, options: .init(reply: false))
        let reply = try await session.say("Hi", options: .init(regex: "né🦀 à Paris")).value
        #expect(try session.messageCount == 3 && reply.seed == nil)

        try session.cutReply(to: reply.text.prefix(3))
        try session.setSystemPrompt("Be kind.")
        let edited = [
            Message(role: .system, content: "Be kind."), Message(role: .user, content: "Hi"),
            Message(role: .assistant, content: "né🦀"),
        ]
        #expect(try session.messages == edited)
        let saved = try await session.snapshot().export()

        await expectFailure(.invalidArgument, "it has 7") { try session.cutReply(to: reply.text) }
        await expectFailure(.invalidArgument, "has 3") { try session.undo(4) }
        await expectFailure(.invalidArgument, "-1") { try session.undo(-1) }
        try session.undo(1)
        try session.setSystemPrompt("")
        #expect(try session.messages == [edited[1]])
        #expect(try session.model.runtime.makeSnapshot(from: saved).messages == edited)
    }

    @Test func aToolsArgumentIsRead() async throws {
        let tools: JSON = """
            [{"name": "walk", "parameters": {"type": "object", "required": ["to", "say"],
              "properties": {"to": {"const": {"x": 3}}, "say": {"const": ""}}}}]
            """
        let template = String(decoding: try contents(of: "templates/bare.jinja"), as: UTF8.self)
        let model = try await cpu().loadModel(atPath: fixture("tiny-llama"), options: .init(chatTemplate: template))
        let session = try model.makeSession(options: .init(tools: tools))
        let generation = try session.say("Go.", options: .init(toolChoice: "walk"))
        let calls = try await generation.value.toolCalls
        #expect(calls == [ToolCall(name: "walk", arguments: #"{"say":"","to":{"x":3}}"#)])
        #expect(try session.messages.last?.toolCalls == calls)

        #expect(try ["/to/x", "say", "run"].map { try generation.toolArgument($0, ofCall: 0) } == ["3", "", nil])
        for index in [1, -1] {
            await expectFailure(.invalidArgument, "no call \(index)") {
                try generation.toolArgument("to", ofCall: index)
            }
        }
    }
}
