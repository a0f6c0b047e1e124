using System;
using System.IO;
using System.Linq;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class GenerationTests
    {
        private const string Crabs = "é\0(🦀){90}";

        private static string CrabsText => "é\0" + string.Concat(Enumerable.Repeat("🦀", 90));

        public static void GreedyTokensMatchTheReference()
        {
            using Session session = Shared.Model.Prompted();
            using Generation answer = session.Generate(Greedy);
            string streamed = string.Concat(answer.StreamText());
            Summary summary = answer.Wait();
            Assert.Same(Continuation, answer.ReadTokens());
            Assert.Equal(0, answer.ReadTokens().Length);
            Assert.Equal(Shared.Model.Detokenize(Continuation), streamed);
            Assert.Equal((streamed, "", true, 1f), (answer.Text, answer.ReadText(), answer.IsDone, answer.Progress));
            Assert.Equal(
                (FinishReason.Length, Prompt.Length, Prompt.Length, Continuation.Length),
                (summary.FinishReason, summary.PromptTokens, summary.ReusedTokens, summary.GeneratedTokens));

            Json result = Json.Parse(answer.GetResultJson());
            Assert.Equal(streamed, result["text"].Text);
            Assert.Close(
                new[] { result["prompt_ms"].Float, result["generation_ms"].Float },
                new[] { summary.PromptTime, summary.GenerationTime }.Select(time => (float)time.TotalMilliseconds));
        }

        public static async Task LongTextComesInWholeCharacters()
        {
            using Session session = Shared.Model.Prompted();
            using Generation answer = session.Generate(new() { Regex = Crabs });
            Assert.Equal(FinishReason.Eos, (await answer.WaitAsync()).FinishReason);
            Assert.That(await answer.WaitToReadAsync());
            Assert.Equal(CrabsText, answer.ReadText());
            Assert.That(!await answer.WaitToReadAsync() && !answer.WaitToRead());
        }

#if NET
        public static async Task AwaitForeachStreams()
        {
            using Session session = Shared.Model.Prompted();
            using Generation answer = session.Generate(new() { Regex = Crabs });
            Assert.Equal(CrabsText, string.Concat(await answer.StreamTextAsync().ToArrayAsync()));
        }
#endif

        public static void AStopTextEndsIt()
        {
            using Session session = Shared.Model.Prompted();
            using Generation answer = session.Generate(new() { Regex = "one two three", Stop = new[] { "x", " tw" } });
            Assert.Equal((FinishReason.Stop, "one"), (answer.Wait().FinishReason, answer.Text));
        }

        public static void LogprobsFollowTheLogits()
        {
            using Session session = Shared.Model.Prompted();
            using Generation answer = session.Generate(new() { Temperature = 0, MaxTokens = 1, Logprobs = 0 });
            answer.Wait();
            double expected = Logits.Max() - Math.Log(Logits.Sum(logit => Math.Exp(logit)));
            Assert.Close(new[] { (float)expected }, answer.ReadLogprobs());
        }

        public static void SayingEachTurnEqualsAChatOfAll()
        {
            Json chat = ReadJson("tiny-llama/text.json")["chat"].Items[1];
            Message[] messages = chat["messages"].Items
                .Select(item => new Message(item["role"].Text, item["content"].Text)).ToArray();
            using Session said = Shared.Model.CreateSession(), chatted = Shared.Model.CreateSession();
            using Generation reading = said.Say(messages[0], new() { Reply = false });
            reading.Wait();
            using Generation first = said.Say(messages[1].Content, Greedy);
            using Generation second = chatted.Chat(new Transcript(messages), Greedy);
            Assert.Equal(first.Wait().PromptTokens, second.Wait().PromptTokens);
            Assert.Same(chat["ids"].Ints.Concat(second.ReadTokens()), said.GetTokens());
            Assert.Equal(said.GetTranscript().ToString(), chatted.GetTranscript().Json);
            Assert.Same(new[] { "system", "user", "assistant" }, Json.Parse(said.GetTranscript().Json).Each("role"));
        }

        public static void ReasoningIsAStreamOfItsOwn()
        {
            using var source = new Source();
            foreach (string path in Directory.GetFiles(Llama))
            {
                bool isTemplate = Path.GetExtension(path) == ".jinja";
                string content = isTemplate ? $"{Data}/templates/tagged.jinja" : path;
                source.AddBytes(Path.GetFileName(path), File.ReadAllBytes(content));
            }
            using Model model = Shared.Runtime.LoadModel("", new() { Source = source });
            using Session session = model.CreateSession();
            using Generation answer = session.Say("Hi", new() { MaxTokens = 3, LogitBias = "{\"35\": 100}" });
            string reasoning = "";
            while (answer.WaitToRead())
            {
                reasoning += answer.ReadReasoning();
            }
            Assert.Equal(("AAA", "AAA", ""), (reasoning, answer.Reasoning, answer.Text));
        }

        public static void APausedGenerationKeepsItsSessionBusy()
        {
            using var bench = new Bench(Drive.Manual);
            using Session session = bench.Model.Prompted();
            using Generation answer = session.Generate(Greedy);
            answer.Pause();
            bench.Model.AssertIsLlama();
            Assert.Equal((1, 0), (bench.Runtime.Step(TimeSpan.FromSeconds(1)), answer.ReadTokens().Length));
            Assert.Fails(Status.Busy, "", () => session.Generate());
            Assert.Fails(Status.Busy, "", () => answer.GetResultJson());
            answer.Resume();
            bench.StepUntilIdle();
            Assert.Same(Continuation, answer.ReadTokens());
        }

        public static void AGenerationThatFailsThrowsFromEachWait()
        {
            Plan plan = Library.Plan(Llama, Backend.Cpu, new() { Threads = 1 });
            long limit = plan.WeightBytes + plan.ActivationBytes + 200 * plan.KvBytesPerToken;
            using var runtime = new Runtime(new() { Backend = Backend.Cpu, Threads = 1, MemoryLimit = limit });
            using Generation answer = runtime.LoadModel(Llama).Prompted().Generate(new() { IgnoreEos = true });
            Assert.Fails(Status.OutOfMemory, "", () => _ = answer.StreamText().Count());
            Assert.Fails(Status.OutOfMemory, "", answer.WaitAsync());
            Assert.Fails(Status.OutOfMemory, "", answer.WaitToReadAsync());
            Assert.That(answer.IsDone && answer.Text.Length > 0);
        }
    }
}
