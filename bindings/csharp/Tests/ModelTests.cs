using System;
using System.Linq;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class ModelTests
    {
        public static void TheLibraryDescribesItself()
        {
            Assert.That(Version.Parse(Library.Version) >= new Version(0, 1, 0));
            Assert.That(Library.GetAdapters().All(found => found.Name.Length > 0 && found.Kind != 0));
            Assert.Equal("IL_ERR_CONTEXT_FULL", new InlayException(Status.ContextFull, "").StatusName);
        }

        public static void ValuesOfALaterLibraryPassThrough()
        {
            var error = new InlayException((Status)999, "");
            Assert.Equal(("IL_ERR_UNKNOWN", 999), (error.StatusName, (int)error.Status));
            Assert.Equal(77, (int)new Summary(new() { finish_reason = 77 }).FinishReason);
        }

        public static void InfoFollowsTheConfig()
        {
            Json config = ReadJson("tiny-llama/config.json");
            ModelInfo info = Shared.Model.Info;
            Assert.Same(
                new[] { "vocab_size", "hidden_size", "num_hidden_layers", "max_position_embeddings" }
                    .Select(key => config[key].Int),
                new[] { info.VocabSize, info.HiddenSize, info.Layers, info.Context });
            Assert.Equal(("llama", Backend.Cpu, 0), (info.Architecture, info.Backend, info.Labels));
            Assert.That(info.IsDecoder && info.Device.Length > 0 && info.MaxTextTokens > 0);
        }

        public static void APlanForetellsTheMemory()
        {
            using var bench = new Bench(Drive.Manual);
            Plan plan = Library.Plan(Llama, Backend.Cpu, new() { Precision = Precision.Exact, Context = 64 });
            Assert.Equal((64, 0, 0L, 0L), (plan.Context, plan.Window, plan.WindowBytesPerToken, plan.StateBytes));
            // Keys and values of two layers, each with two heads of 24 floats, and perhaps padding.
            Assert.That(plan.KvBytesPerToken >= 2 * 2 * 2 * 24 * 4);
            Assert.That(plan.SessionBytes >= 64 * plan.KvBytesPerToken && plan.ActivationBytes > 0);
            Assert.That(bench.Model.Info.WeightBytes > 0 && plan.WeightBytes >= bench.Model.Info.WeightBytes);
            Assert.That(bench.Runtime.MemoryBytes >= plan.WeightBytes);

            Assert.Equal(0, bench.Model.CacheBytes);
            using Session session = bench.Model.Prompted();
            Assert.That(bench.Model.CacheBytes >= Prompt.Length * plan.KvBytesPerToken);
            Assert.That(Library.Plan(Llama, Backend.Gpu).WeightBytes > 0);
            Assert.Throws<ArgumentOutOfRangeException>(() => Library.Plan(Llama, Backend.Auto));
            Assert.Fails(Status.Io, "nowhere", () => Library.Plan("nowhere", Backend.Cpu));
        }

        public static void TheLogIsReadOnce()
        {
            using var bench = new Bench(Drive.Manual);
            Assert.Holds("runs on the CPU", bench.Runtime.ReadLog());
            Assert.Equal("", bench.Runtime.ReadLog());
        }

        public static async Task AModelLoadsWarmsUpAndKeepsItsGuards()
        {
            var reports = new Reports();
            var options = new ModelOptions { Precision = Precision.Exact, Guards = true };
            using Model model = await Shared.Runtime.LoadModelAsync(Llama, options, reports);
            reports.AssertRoseToOne();
            model.WarmUp();
            await model.WarmUpAsync(new() { Priority = 1 });
            model.AssertIsLlama();
            model.CheckGuards();
            Assert.Fails(Status.InvalidArgument, "guards", Shared.Model.CheckGuards);
        }

        public static void ErrorsHaveTheStatusAndTheMessage()
        {
            Assert.Fails(Status.Io, "nöwhere", () => Shared.Runtime.LoadModel("nöwhere"));
            Assert.Fails(Status.Io, "nowhere", Shared.Runtime.LoadModelAsync("nowhere"));
            Assert.Fails(Status.InvalidArgument, "401", () => Shared.Model.Detokenize(new[] { 401 }));
            Assert.Fails(Status.InvalidArgument, "threads", () => new Runtime(new() { Threads = 0 }).Dispose());
        }

        public static void TokensMatchTheReference()
        {
            foreach (Json sample in ReadJson("tiny-llama/text.json")["tokenize"].Items)
            {
                string text = sample["text"].Text;
                int[] bare = sample["bare_ids"].Ints;
                Assert.Same(sample["ids"].Ints, Shared.Model.Tokenize(text, new() { ParseSpecial = true }));
                Assert.Same(bare, Shared.Model.Tokenize(text, new() { AddSpecial = false, ParseSpecial = true }));
                Assert.Equal(sample["decoded"].Text, Shared.Model.Detokenize(bare));
            }
        }

        public static void ControlTokensCanBeLeftOut()
        {
            int[] tokens = Shared.Model.Tokenize("Hi");
            Assert.Equal("<s>Hi", Shared.Model.Detokenize(tokens));
            Assert.Equal("Hi", Shared.Model.Detokenize(tokens, new() { SkipSpecial = true }));
        }

        public static void ChatsMatchTheReference()
        {
            foreach (Json chat in ReadJson("tiny-llama/text.json")["chat"].Items)
            {
                var transcript = new Transcript(
                    chat["messages"].Items.Select(item => new Message(item["role"].Text, item["content"].Text)));
                Assert.Same(chat["ids"].Ints, Shared.Model.TokenizeChat(transcript));
                Assert.Equal(Shared.Model.Detokenize(chat["ids"].Ints), Shared.Model.RenderChat(transcript));
            }
            Assert.Fails(Status.InvalidArgument, "", () => Shared.Model.RenderChat(Transcript.FromJson("[{")));
        }

        public static void TextKeepsNulsAndSurvivesLoneSurrogates()
        {
            const string Awkward = "a\0b \"\\\u001f 🦀 \ud83e.\udd80", Mended = "a\0b \"\\\u001f 🦀 \ufffd.\ufffd";
            Assert.Equal(Mended, Shared.Model.Detokenize(Shared.Model.Tokenize(Awkward, new() { AddSpecial = false })));
            Assert.Holds(Mended, Shared.Model.RenderChat(new Transcript(new Message("user", Awkward))));
            using Session session = Shared.Model.CreateSession();
            using Generation reading = session.Say(Awkward, new() { Reply = false });
            reading.Wait();
            Assert.Same(new[] { Mended }, Json.Parse(session.GetTranscript().Json).Each("content"));
        }

        public static void NamesAreNeverCutOrChanged()
        {
            foreach (string tail in new[] { "\0.bak", "\ud800" })
            {
                Assert.Throws<ArgumentException>(() => Shared.Runtime.LoadModel(Llama + tail));
                Assert.Throws<ArgumentException>(() => Shared.Runtime.LoadModelAsync(Llama + tail));
                Assert.Throws<ArgumentException>(() => Shared.Model.CreateSession(new() { ["context" + tail] = 9 }));
                Assert.Throws<ArgumentException>(() => _ = new Message("user" + tail, ""));
            }
            Assert.Equal("path", Assert.Throws<ArgumentNullException>(() => Shared.Model.LoadLora(null!)).ParamName);
        }

        public static async Task AnAdapterChangesOnlyItsSessions()
        {
            Json gold = ReadJson("adapters/tiny-llama/gold.json");
            string folder = $"{Data}/adapters/tiny-llama";
            using Lora whole = Shared.Model.LoadLora(folder);
            using Lora half = await Shared.Model.LoadLoraAsync(folder, new() { Scale = 0.5 });
            foreach ((Lora lora, string key) in new[] { (whole, "last_logits"), (half, "last_logits_half") })
            {
                using Session session = Shared.Model.CreateSession(new() { Lora = lora });
                lora.Dispose();
                session.Decode(gold["prompt_ids"].Ints);
                Assert.Close(gold[key].Floats, session.GetLogits());
            }
            Shared.Model.AssertIsLlama();
            Assert.Throws<ObjectDisposedException>(() => Shared.Model.CreateSession(new() { Lora = whole }));
        }
    }
}
