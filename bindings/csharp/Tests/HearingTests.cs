using System;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class HearingTests
    {
        private const int Rate = 16000;

        /// <summary>The case <c>plain</c>.</summary>
        private static readonly string Words =
            ReadJson("whisper/gold.json")["cases"].Items[0]["segments"].Items[0]["text"].Text;

        private static readonly float[] Sound =
            Enumerable.Range(0, Rate).Select(i => (i * i / 997 % 200 - 100) * ((i / 3000 + 1) % 3) / 256f).ToArray();

        private static TranscribeOptions English => new() { Language = "en" };

        public static async Task ATranscriptionHasTheGoldWords()
        {
            using Model model = Load(Shared);
            Assert.Equal(Words, model.Transcribe(Sound, Rate, English));
            Assert.Equal(Words, await model.TranscribeAsync(Sound, Rate, English));

            using Transcription transcription = model.StartTranscribing(Sound, Rate, English);
            Assert.Equal(FinishReason.Eos, (await transcription.WaitAsync()).FinishReason);
            Assert.Equal((Words, "", Words), (transcription.ReadText(), transcription.ReadText(), transcription.Text));
            Assert.Equal("en", Json.Parse(transcription.GetResultJson())["language"].Text);

            Assert.Fails(Status.InvalidArgument, "no samples", model.TranscribeAsync(Array.Empty<float>(), Rate));
            Assert.Fails(Status.Unsupported, "doesn't transcribe", () => Shared.Model.StartTranscribing(Sound, Rate));
        }

        public static void ATokenCancelsATranscription()
        {
            using var bench = new Bench(Drive.Manual);
            using var cancellation = new CancellationTokenSource();
            Task<string> words = Load(bench).TranscribeAsync(Sound, Rate, English, cancellation.Token);
            cancellation.Cancel();
            bench.StepUntilIdle();
            Assert.Throws<OperationCanceledException>(words);
        }

        public static void PushedAudioGivesTimesAndLines()
        {
            using Model transcriber = Load(Shared);
            using Model detector = Shared.Runtime.LoadModel($"{Data}/silero", Exact);
            var options = new ListenOptions { PauseMs = 0, Transcriber = transcriber, MaxTokens = 2 };
            using Listening listening = detector.StartListening(Rate, options);
            listening.Push(Sound);
            listening.End();
            listening.Wait();
            float[] times = listening.ReadTimes();
            // The first of silero/gold.json.
            Assert.Equal((0.0f, 0.384f), (times[0], times[1]));
            Assert.Equal(times.Length, 2 * listening.ReadText().Count(letter => letter == '\n'));
            Assert.Fails(Status.InvalidArgument, "last audio", () => listening.Push(Sound, 1));
        }

        private static Model Load(Bench bench) => bench.Runtime.LoadModel($"{Data}/whisper", Exact);
    }
}
