import Foundation
import Inlay
import Testing

@Suite(.timeLimit(.minutes(1))) struct GenerationTests {
    let gold: Gold
    let model: Model

    init() throws {
        (gold, model) = try (Gold.read(), load())
    }

    @Test func eachStreamHoldsItsPartOfTheReply() async throws {
        var options = greedy(gold.continuation.count)
        options.logprobs = 2
        let generation = try prompted(model).generate(options: options)
        async let text = generation.collected()
        async let tokens = generation.tokens.collected()
        async let logprobs = generation.logprobs.collected()
        let reply = try await generation.value

        #expect(try await tokens == gold.continuation && reply.tokens == gold.continuation)
        #expect(try await text.joined() == reply.text)
        #expect(try reply.text == model.detokenize(gold.continuation))
        expectClose(try await logprobs, reply.logprobs.map(\.picked.logprob))
        #expect(reply.logprobs.map(\.picked.token) == gold.continuation)
        #expect(reply.logprobs.allSatisfy { $0.top.count == 2 && $0.top[0] == $0.picked })
        #expect(reply.finishReason == .length && reply.seed == nil)
        #expect(reply.promptTokens == 77 && reply.reusedTokens == 77 && reply.droppedMessages == 0)
        #expect(reply.promptTime > .zero && reply.generationTime > .zero)
    }

    @Test func manyTasksShareAModel() async throws {
        try await withThrowingTaskGroup(of: [Token].self) { group in
            for _ in 0..<64 {
                group.addTask {
                    let session = try model.makeSession()
                    try await session.decode(gold.promptIds)
                    return try await session.generate(options: greedy(8)).tokens.collected()
                }
            }
            for try await tokens in group {
                #expect(tokens == Array(gold.continuation.prefix(8)))
            }
        }
    }

    @Test func theTranscriptKeepsANULAndCanBeGivenBack() async throws {
        let session = try model.makeSession()
        _ = try await session.say("Be\0brief.", as: .system, options: .init(reply: false)).value
        let options = GenerateOptions(regex: #"a\x00é"#, seed: 7)
        let generation = try session.say("Hello", options: options)
        #expect(try await generation.collected().joined() == "a\0é")
        let reply = try await generation.value
        #expect(reply.text == "a\0é" && reply.finishReason == .eos && reply.seed == 7)

        let asked = [Message(role: .system, content: "Be\0brief."), Message(role: .user, content: "Hello")]
        #expect(try session.messages == asked + [Message(role: .assistant, content: "a\0é")])
        #expect(try await model.makeSession().chat(asked, options: options).value.tokens == reply.tokens)
    }

    @Test func messagesOfAnyShapeAreRead() async throws {
        let session = try model.makeSession()
        let json: JSON = """
            [{"role":"user","name":"Ada","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},\
            {"role":"tool","content":{"z":[1,2.5,null,true],"a":"/"}}]
            """
        _ = try await session.chat(json: json, options: .init(reply: false)).value
        #expect(try session.messagesJSON == json)
        #expect(try session.messages.map(\.content) == ["ab", #"{"a":"/","z":[1,2.5,null,true]}"#])
    }

    @Test func generationsEndForEachReason() async throws {
        let stopped = try await prompted(model).generate(options: .init(regex: "one two", stop: ["x", " t"])).value
        #expect(stopped.text == "one" && stopped.finishReason == .stop)
        let tight = try prompted(model).fork(options: .init(context: 80))
        #expect(try await tight.generate(options: greedy(9)).value.finishReason == .contextFull)
    }

    @Test func choicesAreScored() async throws {
        let first = try model.detokenize([gold.continuation[0]])
        await expectFailure(.invalidArgument, "0 texts") { try prompted(model).generate(options: .init(choices: [])) }
        let generation = try prompted(model).generate(options: .init(choices: [first, "zz"]))
        let reply = try await generation.value
        #expect(reply.choices.map(\.text) == [first, "zz"] && reply.finishReason == .length)
        #expect(reply.choices[0].tokens == [gold.continuation[0]])
        let logits = try Gold.logits()
        expectClose([reply.choices[0].logprob], [logits[Int(gold.continuation[0])] - log(logits.map(exp).reduce(0, +))])
        expectClose(try generation.readLogprobs(), reply.choices.map(\.logprob))
    }

    @Test func aToolsCallIsParsedAndCanBeGivenBack() async throws {
        let tools: JSON = """
            [{"name": "weather", "parameters": {"type": "object", "required": ["city"],
              "properties": {"city": {"const": "Paris"}}}}]
            """
        let session = try model.makeSession()
        let reply = try await session.say("Hello", options: .init(toolChoice: "weather", tools: tools)).value
        #expect(reply.toolCalls == [ToolCall(name: "weather", arguments: #"{"city":"Paris"}"#)])
        #expect(try reply.toolCalls.first?.arguments.decode() == ["city": "Paris"])

        var messages = try session.messages
        #expect(messages.last?.toolCalls == reply.toolCalls)
        let options = GenerateOptions(tools: tools)
        #expect(
            try model.renderChat(messages, options: options)
                == model.renderChat(json: session.messagesJSON, options: options))
        messages[1].toolCalls = [ToolCall(name: "weather", arguments: "{")]
        await expectFailure(.invalidArgument, "not JSON") { try session.chat(messages) }
    }

    @Test func reasoningComesApartFromTheAnswer() async throws {
        let session = try await thinker().makeSession()
        // Each token has a huge bias, which the repeat penalty takes away once it is said.
        let script = try session.model.tokenize("<think>A</think>B", options: .init(addSpecial: false))
        let biases = Dictionary(uniqueKeysWithValues: zip(script.map(String.init), [1000, 950, 900, 850]))
        let options = GenerateOptions(logitBias: try JSON(encoding: biases), maxTokens: 4, repeatPenalty: 100)
        let generation = try session.say("hello", options: options)
        #expect(try await generation.reasoning.collected() == ["A"])
        let reply = try await generation.value
        #expect([reply.reasoning, reply.text] == ["A", "B"])
        #expect(try session.messages.last == Message(role: .assistant, content: "B", reasoning: "A"))
    }

    /// tiny-llama, with tokens for `<think>` and `</think>` in place of its last two merges.
    private func thinker() async throws -> Model {
        var files = try llamaFiles()
        var tokenizer = try #require(
            JSONSerialization.jsonObject(with: contents(of: "tiny-llama/tokenizer.json")) as? [String: Any])
        var bpe = try #require(tokenizer["model"] as? [String: Any])
        bpe["vocab"] = (bpe["vocab"] as? [String: Int])?.filter { $0.value < 399 }
        bpe["merges"] = Array(try #require(bpe["merges"] as? [Any]).dropLast(2))
        tokenizer["model"] = bpe
        let added = try #require(tokenizer["added_tokens"] as? [[String: Any]])
        let markup = zip(399..., ["<think>", "</think>"]).map { id, content in
            added[0].merging(["id": id, "content": content, "special": false]) { $1 }
        }
        tokenizer["added_tokens"] = added + markup
        files["tokenizer.json"] = try JSONSerialization.data(withJSONObject: tokenizer)
        files["chat_template.jinja"] = try contents(of: "templates/hermes.jinja")
        return try await model.runtime.loadModel(atPath: "", options: .init(source: source(of: files)))
    }
}
