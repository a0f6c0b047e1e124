using System;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class LifetimeTests
    {
        public static void ADisposedObjectThrowsAndLeavesOthersWorking()
        {
            using var bench = new Bench(Drive.Background);
            Session session = bench.Model.Prompted();
            Snapshot snapshot = session.TakeSnapshot();
            Generation answer = session.Generate(Greedy);
            foreach (IDisposable thing in new IDisposable[] { bench.Model, session, snapshot, session, bench.Model })
            {
                thing.Dispose();
            }
            answer.Wait();
            Assert.Same(Continuation, answer.ReadTokens());
            answer.Dispose();
            answer.Dispose();
            answer.Cancel();
            Assert.Equal("Model", Assert.Throws<ObjectDisposedException>(() => bench.Model.Tokenize("a")).ObjectName);
            Assert.Throws<ObjectDisposedException>(() => session.DecodeAsync(Prompt));
            Assert.Throws<ObjectDisposedException>(() => snapshot.ToArray());
            Assert.Throws<ObjectDisposedException>(() => answer.ReadText());
            Assert.Throws<ObjectDisposedException>(answer.WaitAsync());
            using Session other = Shared.Model.CreateSession();
            Assert.Throws<ObjectDisposedException>(() => other.Restore(snapshot));
        }

        public static void DisposingEndsEveryWait()
        {
            foreach (Drive drive in new[] { Drive.Background, Drive.Manual })
            {
                var bench = new Bench(drive);
                using Session session = bench.Model.CreateSession();
                using Generation answer = bench.Stalled();
                Task[] waits =
                {
                    answer.WaitAsync(new Reports()),
                    answer.WaitToReadAsync(),
                    session.DecodeAsync(Prompt),
                    Blocking(() => answer.Wait()),
                    Blocking(() => answer.WaitToRead()),
                    Blocking(() => bench.Runtime.LoadModel(Llama)),
                };
                bench.Dispose();
                bench.Dispose();
                Assert.That(waits.All(wait => Assert.Throws<ObjectDisposedException>(wait).ObjectName == "Runtime"));
                Assert.Throws<ObjectDisposedException>(() => bench.Runtime.Step(TimeSpan.Zero));
                Assert.Eventually(() => !bench.Runtime.Watcher.HasThread);
            }
        }

        public static void DisposingAGenerationEndsItsWaits()
        {
            using var bench = new Bench(Drive.Background);
            Generation answer = bench.Stalled();
            Task[] waits = { answer.WaitAsync(), Blocking(() => answer.WaitToRead()) };
            answer.Dispose();
            Array.ForEach(waits, wait => Assert.Throws<ObjectDisposedException>(wait));
        }

        public static void ASessionKeepsItsRuntimeAlive()
        {
            using Session session = OnAnotherThread(() => new Bench(Drive.Background).Model.CreateSession());
            Collect();
            session.Decode(Prompt);
            Assert.Close(Logits, session.GetLogits());
            session.Owner.Dispose();
        }

        public static void AnAwaitedJobIsNotCollected()
        {
            using var bench = new Bench(Drive.Background);
            Task<Summary> waiting = OnAnotherThread(() => bench.Stalled().WaitAsync());
            Collect();
            bench.Runtime.Resume();
            Assert.Equal(FinishReason.Length, waiting.Result.FinishReason);
        }

        public static unsafe void AForgottenRuntimeIsReleasedWithAllItMade()
        {
            (WeakReference runtime, ulong id) = OnAnotherThread(() =>
            {
                var bench = new Bench(Drive.Manual);
                bench.Model.Prompted().TakeSnapshot();
                bench.Model.LoadLora($"{Data}/adapters/tiny-llama");
                bench.Stalled().WaitAsync();
                return (new WeakReference(bench.Runtime), bench.Runtime.Id);
            });
            AwaitCollection(runtime);
            Assert.Equal(Status.InvalidHandle, (Status)Native.NativeMethods.il_runtime_resume(new() { id = id }, null));
        }

#if NET
        // Mono may find the runtime on the stack of an idle thread of the pool.
        public static void TheWatcherLetsItsRuntimeGo()
        {
            AwaitCollection(OnAnotherThread(() =>
            {
                var bench = new Bench(Drive.Background);
                Task waiting = bench.Stalled().WaitAsync();
                bench.Runtime.Resume();
                waiting.Wait();
                return new WeakReference(bench.Runtime);
            }));
        }
#endif

        /// <summary>
        /// Returns once the thread has begun. The call must end alike whether or not it has blocked yet.
        /// </summary>
        private static Task Blocking(Action call)
        {
            Task task = Task.Factory.StartNew(call, TaskCreationOptions.LongRunning);
            Assert.Eventually(() => task.Status >= TaskStatus.Running);
            Thread.Sleep(5);
            return task;
        }
    }
}
