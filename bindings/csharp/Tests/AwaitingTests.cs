using System;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class AwaitingTests
    {
        public static async Task ManyAnswersStreamAtOnce()
        {
            using Session prompted = Shared.Model.Prompted();
            string[] answers = await Task.WhenAll(Enumerable.Range(0, 40).Select(_ => StreamAsync(prompted.Fork())));
            Assert.Same(new[] { Shared.Model.Detokenize(Continuation) }, answers.Distinct());
        }

        public static void TheWatcherComesWhenNeededAndRunsNoUserCode()
        {
            using var bench = new Bench(Drive.Background);
            using Session session = bench.Model.CreateSession();
            Assert.That(!bench.Runtime.Watcher.HasThread);
            bench.Runtime.Pause();
            var reports = new Reports();
            Task<Thread> continued = ThreadAfter(session.DecodeAsync(Prompt, null, reports));
            Assert.That(bench.Runtime.Watcher.HasThread && !continued.IsCompleted);
            bench.Runtime.Resume();
            Assert.That(continued.Result.Name != Watcher.ThreadName);
            Assert.That(reports.Threads.All(thread => thread.Name != Watcher.ThreadName));
            reports.AssertRoseToOne();

            Assert.Eventually(() => !bench.Runtime.Watcher.HasThread);
            using Generation answer = bench.Stalled();
            Task<Summary> again = answer.WaitAsync();
            bench.Runtime.Resume();
            Assert.Equal(FinishReason.Length, again.Result.FinishReason);
        }

        public static void AContinuationThatBlocksHoldsUpNoOther()
        {
            using var bench = new Bench(Drive.Background);
            using Session other = bench.Model.CreateSession();
            using Generation first = bench.Stalled();
            Task both = first.WaitAsync().ContinueWith(
                _ => other.DecodeAsync(Continuation).Wait(), TaskContinuationOptions.ExecuteSynchronously);
            bench.Runtime.Resume();
            both.Wait();
            Assert.Same(Continuation, other.GetTokens());
        }

        public static void UnderManualDriveAllHappensInStep()
        {
            using var bench = new Bench(Drive.Manual);
            using Session session = bench.Model.CreateSession();
            var reports = new Reports();
            Task<Thread> continued = ThreadAfter(session.DecodeAsync(new int[1000], null, reports));
            Task<string> streamed = StreamAsync(bench.Model.Prompted());
            Assert.That(!continued.IsCompleted && !streamed.IsCompleted && reports.Values.Count == 0);
            bench.StepUntilIdle();
            Assert.That(continued.IsCompleted && streamed.IsCompleted && !bench.Runtime.Watcher.HasThread);
            Assert.That(reports.Threads.Append(continued.Result).All(thread => thread == Thread.CurrentThread));
            reports.AssertRoseToOne();
            Assert.Equal(bench.Model.Detokenize(Continuation), streamed.Result);
            Assert.Throws<ArgumentOutOfRangeException>(() => bench.Runtime.Step(TimeSpan.MinValue));
        }

        public static void AContinuationMayStartJobsAndDisposeTheRuntime()
        {
            var bench = new Bench(Drive.Manual);
            Session session = bench.Model.CreateSession();
            async Task<int> ChainAsync()
            {
                await session.DecodeAsync(Prompt);
                await session.DecodeAsync(Continuation);
                using (bench)
                {
                    return session.GetTokens().Length;
                }
            }
            Task<int> chain = ChainAsync();
            bench.StepUntilIdle();
            Assert.That(chain.IsCompleted);
            Assert.Equal(Prompt.Length + Continuation.Length, chain.Result);
        }

        public static void AFrameWithoutNewsAllocatesNothing()
        {
            using var bench = new Bench(Drive.Manual);
            using Generation answer = bench.Stalled();
            Task pending = Task.WhenAll(answer.WaitAsync(new Reports()), answer.WaitToReadAsync());
            Assert.AllocatesNothing(() =>
            {
                int news = answer.ReadText().Length + answer.ReadReasoning().Length + answer.ReadTokens().Length;
                Assert.That(bench.Runtime.Step(TimeSpan.FromTicks(100)) == 1 && !answer.IsDone && news == 0);
                Assert.That(bench.Runtime.ReadLog() != null && !pending.IsCompleted);
            });
        }

        public static void ATokenCancelsADecodeAndChangesNothing()
        {
            foreach (Drive drive in new[] { Drive.Background, Drive.Manual })
            {
                using var bench = new Bench(drive);
                using Session session = bench.Model.Prompted();
                using var source = new CancellationTokenSource();
                bench.Runtime.Pause();
                Task decoding = session.DecodeAsync(Continuation, null, null, source.Token);
                source.Cancel();
                bench.Runtime.Step(TimeSpan.Zero);
                Assert.Equal(source.Token, Assert.Throws<OperationCanceledException>(decoding).CancellationToken);
                Assert.That(decoding.IsCanceled && session.RewindAsync(0, null, null, source.Token).IsCanceled);
                Assert.Throws<OperationCanceledException>(() => session.Rewind(0, null, source.Token));
                Assert.Same(Prompt, session.GetTokens());
            }
        }

        public static void ATokenEndsEachKindOfWait()
        {
            using var bench = new Bench(Drive.Background);
            foreach (Action<Generation, CancellationToken> wait in new Action<Generation, CancellationToken>[]
            {
                (answer, token) => answer.Wait(token),
                (answer, token) => _ = answer.StreamText(token).Count(),
                (answer, token) => answer.WaitAsync(null, token).GetAwaiter().GetResult(),
                (answer, token) => answer.WaitToReadAsync(token).GetAwaiter().GetResult(),
                (_, token) => bench.Model.CreateSession().Decode(Continuation, null, token),
#if NET
                (answer, token) => answer.StreamTextAsync(token).CountAsync().AsTask().GetAwaiter().GetResult(),
#endif
            })
            {
                using Generation answer = bench.Stalled();
                using var source = new CancellationTokenSource(20);
                Assert.Throws<OperationCanceledException>(() => wait(answer, source.Token));
                bench.Runtime.Resume();
            }
        }

        public static void CancellingIsNoErrorAndFreesTheSession()
        {
            using var bench = new Bench(Drive.Background);
            using Session session = bench.Model.Prompted();
            bench.Runtime.Pause();
            using Generation answer = session.Generate(Greedy);
            Task<Summary> waiting = answer.WaitAsync();
            answer.Cancel();
            Assert.Equal(FinishReason.Cancelled, waiting.Result.FinishReason);
            bench.Runtime.Resume();
            using Generation rest = session.Generate(Greedy);
            rest.Wait();
            Assert.Equal(FinishReason.Length, rest.Wait(new CancellationToken(true)).FinishReason);
            Assert.Same(Continuation, rest.ReadTokens());
        }

        public static void AProgressThatThrowsFailsItsTask()
        {
            using Session session = Shared.Model.CreateSession();
            var reports = new Reports { OnReport = () => throw new FormatException() };
            Assert.Throws<FormatException>(session.DecodeAsync(new int[1000], null, reports));
            session.Rewind(0);
        }

        private static async Task<Thread> ThreadAfter(Task task)
        {
            await task;
            return Thread.CurrentThread;
        }

        private static async Task<string> StreamAsync(Session session)
        {
            using Generation answer = session.Generate(Greedy);
            session.Dispose();
            string text = "";
            while (await answer.WaitToReadAsync())
            {
                text += answer.ReadText();
            }
            return text;
        }
    }
}
