using System;
using System.Collections.Generic;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class SpeechTests
    {
        private const int FrameSamples = 1920;

        /// <summary>The case <c>plain</c>.</summary>
        private static readonly Json Case = ReadJson("speech/gold.json")["cases"].Items[0];

        private static string Text => Case["text"].Text;

        private static SpeakOptions Plain => new() { Temperature = 0, MaxFrames = 10 };

        public static async Task SpeechHasTheGoldSamples()
        {
            using Model model = Load(Shared);
            Assert.Equal((24000, 0), (model.Info.SampleRate, Shared.Model.Info.SampleRate));
            AssertGold(10, model.Speak(Text, Plain));
            AssertGold(10, await model.SpeakAsync(Text, Plain));
            Assert.Fails(Status.InvalidArgument, "nothing to speak", model.SpeakAsync(" "));
            Assert.Fails(Status.Unsupported, "doesn't speak", () => Shared.Model.StartSpeaking(Text));
        }

        public static void SpeechComesInPieces()
        {
            using Model model = Load(Shared);
            using Speech speech = model.StartSpeaking(Text, Plain);
            var samples = new List<float>();
            while (speech.WaitToRead())
            {
                samples.AddRange(speech.ReadSamples());
            }
            AssertGold(10, samples);
            Assert.Same(Case["codes"].Items.SelectMany(frame => frame.Ints), speech.ReadCodes());
            Assert.Equal((FinishReason.Length, 10), (speech.Wait().FinishReason, speech.Wait().GeneratedTokens));
            Assert.Equal(24000, Json.Parse(speech.GetResultJson())["sample_rate"].Int);
            Assert.AllocatesNothing(() => speech.ReadSamples());
        }

#if NET
        public static async Task SpeechIsAnAsyncStream()
        {
            using Model model = Load(Shared);
            using Speech speech = model.StartSpeaking(Text, Plain);
            var samples = new List<float>();
            await foreach (float[] piece in speech.StreamSamplesAsync())
            {
                samples.AddRange(piece);
            }
            AssertGold(10, samples);
        }
#endif

        public static async Task CancelledSpeechKeepsItsSamples()
        {
            using var bench = new Bench(Drive.Manual);
            using Speech speech = Load(bench).StartSpeaking(Text, Plain);
            speech.Pause();
            bench.Runtime.Step(TimeSpan.FromMilliseconds(50));
            Assert.Equal(0, speech.ReadCodes().Length);
            speech.Resume();
            for (Task<bool> news = speech.WaitToReadAsync(); !news.IsCompleted;)
            {
                bench.Runtime.Step(TimeSpan.FromTicks(200));
            }
            speech.Cancel();
            Summary summary = await speech.WaitAsync();
            Assert.That(summary is { FinishReason: FinishReason.Cancelled, GeneratedTokens: > 0 and < 10 });
            AssertGold(summary.GeneratedTokens, speech.ReadSamples());
        }

        public static void ATokenCancelsSpeech()
        {
            using var bench = new Bench(Drive.Manual);
            using var cancellation = new CancellationTokenSource();
            Task<float[]> samples = Load(bench).SpeakAsync(Text, Plain, cancellation.Token);
            cancellation.Cancel();
            bench.StepUntilIdle();
            Assert.Throws<OperationCanceledException>(samples);
        }

        private static Model Load(Bench bench) => bench.Runtime.LoadModel($"{Data}/speech", Exact);

        private static void AssertGold(int frames, IReadOnlyList<float> samples)
        {
            float[] gold = ReadFloats("speech/plain.waveform.bin");
            Assert.Equal(frames * FrameSamples, samples.Count);
            Assert.That(samples.Zip(gold, (a, b) => Math.Abs(a - b) < 1e-3).All(x => x), "the samples differ");
        }
    }
}
