using System;
using System.Linq;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class OptionsTests
    {
        public static void PropertiesAndNamesAreTheSameOptions()
        {
            var options = new GenerateOptions
            {
                ["max_tokens"] = 3,
                ["temperature"] = 1,
                ["top_p"] = 0.5f,
                ["reply"] = 0,
                ["stop"] = "x",
                ["overflow"] = "drop_turns",
                Choices = new[] { "a", "b" },
                LogitBias = "{}",
                Regex = "a+",
            };
            Assert.That(options is { MaxTokens: 3, Temperature: 1, TopP: 0.5, Reply: false, Regex: "a+" });
            Assert.That(options is { Overflow: Overflow.DropTurns, LogitBias: "{}", Seed: null, TopK: null });
            Assert.Same(new[] { "x", "a", "b" }, options.Stop!.Concat(options.Choices));
            Assert.Equal("{}", options["logit_bias"]);
            (options.MaxTokens, options.Overflow, options.LogitBias) = (null, null, null);
            Assert.That(options["max_tokens"] is null && options is { Overflow: null, LogitBias: null });
        }

        public static void UnsetDiffersFromZero()
        {
            using Session session = Shared.Model.CreateSession(new() { Context = Prompt.Length + 3 });
            session.Decode(Prompt);
            using Generation none = session.Generate(new() { MaxTokens = 0 });
            Assert.Equal(0, none.Wait().GeneratedTokens);
            using Generation all = session.Generate(new() { MaxTokens = null });
            Assert.Equal(FinishReason.ContextFull, all.Wait().FinishReason);
        }

        public static void ChoicesAreScored()
        {
            using Session session = Shared.Model.Prompted();
            using Generation scoring = session.Generate(new() { Choices = new[] { " the", " the ferry" } });
            Summary summary = scoring.Wait();
            float[] scores = scoring.ReadLogprobs();
            Assert.That(summary.PromptTokens == Prompt.Length && summary.GeneratedTokens == 0);
            Assert.That(scores.Length == 2 && scores[1] < scores[0] && scores[0] < 0);
        }

        public static void JsonByNameReachesTheLibrary()
        {
            using Session session = Shared.Model.Prompted();
            var options = new SampleOptions { Temperature = 0 };
            options.SetJson("logit_bias", "{\"123\": 100}");
            Assert.Equal(123, session.Sample(options));
        }

        public static void BadOptionsAreRefused()
        {
            using Session session = Shared.Model.Prompted();
            Assert.Fails(Status.InvalidArgument, "temprature", () => session.Sample(new() { ["temprature"] = 1 }));
            Assert.Fails(Status.InvalidArgument, "top_p", () => session.Sample(new() { TopP = 2 }));
            Assert.Fails(Status.InvalidArgument, "0 texts", () => session.Generate(new() { Choices = new string[0] }));
            Assert.Fails(Status.InvalidArgument, "priority", session.DecodeAsync(Prompt, new() { Priority = 5000 }));
            Assert.Throws<ArgumentException>(() => new JobOptions()["priority"] = DateTime.Now);
            Assert.Throws<ArgumentOutOfRangeException>(() => new ModelOptions().Kv = (Kv)99);
            Assert.Throws<ArgumentNullException>(() => new GenerateOptions().Stop = new string[] { null! });
        }
    }
}
