using System;
using System.IO;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class SourceTests
    {
        private const string Weights = "model-00002-of-00002.safetensors";

        public static void EachKindOfFileGivesTheSameModel()
        {
            using var source = new Source();
            string[] paths = Directory.GetFiles(Llama);
            byte[] all = paths.SelectMany(File.ReadAllBytes).ToArray();
            File.WriteAllBytes(Scratch("all.pak"), all);
            var archive = new TrickleStream(all);
            long offset = 0;
            foreach (string path in paths)
            {
                (string name, long size) = (Path.GetFileName(path), new FileInfo(path).Length);
                source.AddRange($"range/{name}", Scratch("all.pak"), offset, size);
                source.AddBytes($"bytes/{name}", File.ReadAllBytes(path));
                source.AddStream($"stream/{name}", new MemoryStream(File.ReadAllBytes(path)));
                source.AddStream($"part/{name}", archive, offset, size);
                offset += size;
            }
            source.AddBytes("empty", Array.Empty<byte>());
            Collect();
            foreach (string folder in new[] { "range", "bytes", "stream", "part" })
            {
                using Model model = Shared.Runtime.LoadModel(folder, From(source));
                model.AssertIsLlama();
            }
            Assert.Equal(
                Library.Plan(Llama, Backend.Cpu).WeightBytes,
                Library.Plan("part", Backend.Cpu, new() { Source = source }).WeightBytes);
        }

        /// <summary>The shared runtime is never disposed. test.sh fails if the process doesn't end.</summary>
        public static async Task ADriverThatHasReadAStreamLetsTheProcessEnd()
        {
            bool hasDriverRead = false;
            int caller = Environment.CurrentManagedThreadId;
            using Source source = WithWeightsRead(() => hasDriverRead = Environment.CurrentManagedThreadId != caller);
            using Model model = await Shared.Runtime.LoadModelAsync("", From(source));
            Assert.That(hasDriverRead);
        }

        public static void BadFilesAreRefused()
        {
            var source = new Source();
            source.AddBytes("a", new byte[1]);
            Assert.Fails(Status.InvalidArgument, "already", () => source.AddBytes("a", new byte[1]));
            Assert.Throws<ArgumentException>(() => source.AddBytes("b\0", new byte[1]));
            var pipe = new TrickleStream(new byte[1]) { IsSeekable = false };
            Assert.Throws<ArgumentException>(() => source.AddStream("b", pipe));
            Assert.Throws<ArgumentOutOfRangeException>(() => source.AddRange("b", "c", -1, 1));
            source.Dispose();
            Assert.Throws<ObjectDisposedException>(() => source.AddBytes("b", new byte[1]));
            Assert.Throws<ObjectDisposedException>(() => Shared.Runtime.LoadModel("", From(source)));
        }

        public static void WhatAStreamThrowsIsTheInnerException()
        {
            var cause = new FormatException();
            using Source source = WithWeightsRead(() => throw cause);
            Task loading = Shared.Runtime.LoadModelAsync("", From(source));
            Assert.Equal(cause, Assert.Fails(Status.Io, Weights, loading).InnerException);
            Action plan = () => Library.Plan("", Backend.Cpu, new() { Source = source });
            Assert.Equal(cause, Assert.Fails(Status.Io, Weights, plan).InnerException);
        }

        public static void AStreamThatIsTooShortFailsTheLoad()
        {
            using var source = new Source();
            source.AddStream("config.json", new MemoryStream(new byte[5]), 0, 10);
            Assert.Fails(Status.Io, "config.json", () => Shared.Runtime.LoadModel("", From(source)));
        }

        public static void ALoadKeepsWhatWasLentUntilItEnds()
        {
            using var bench = new Bench(Drive.Manual);
            (Task<Model> loading, WeakReference lent) = OnAnotherThread(() =>
            {
                byte[] extra = new byte[1];
                using Source source = WithWeightsRead(() => GC.Collect(0));
                source.AddBytes("extra", extra);
                return (bench.Runtime.LoadModelAsync("", From(source)), new WeakReference(extra));
            });
            Collect();
            Assert.That(IsAlive(lent) && !loading.IsCompleted);
            bench.StepUntilIdle();
            loading.Result.AssertIsLlama();
            AwaitCollection(lent);
        }

        public static void AForgottenSourceLetsGo() => AwaitCollection(OnAnotherThread(() =>
        {
            var stream = new MemoryStream();
            new Source().AddStream("a", stream);
            return new WeakReference(stream);
        }));

        public static void ALoadOutlastsAReadWhileItsRuntimeIsDisposed()
        {
            var runtime = new Runtime(new() { Backend = Backend.Cpu });
            using ManualResetEventSlim isReading = new(), mayGoOn = new();
            Source source = WithWeightsRead(() =>
            {
                isReading.Set();
                mayGoOn.Wait();
            });
            Task loading = runtime.LoadModelAsync("", From(source));
            source.Dispose();
            isReading.Wait();
            Task disposing = Task.Factory.StartNew(runtime.Dispose, TaskCreationOptions.LongRunning);
            // Longer than the watcher takes to notice. If the task ended now, the caller would close the stream.
            bool endedEarly = Task.WaitAny(new[] { loading }, 700) == 0;
            mayGoOn.Set();
            disposing.Wait();
            Assert.Throws<ObjectDisposedException>(loading);
            Assert.That(!endedEarly);
        }

        private static ModelOptions From(Source source) => new() { Source = source, Precision = Precision.Exact };

        private static Source WithWeightsRead(Action beforeRead)
        {
            var source = new Source();
            foreach (string name in Directory.GetFiles(Llama).Select(path => Path.GetFileName(path)))
            {
                byte[] bytes = File.ReadAllBytes($"{Llama}/{name}");
                if (name == Weights)
                {
                    source.AddStream(name, new TrickleStream(bytes) { BeforeRead = beforeRead });
                }
                else
                {
                    source.AddBytes(name, bytes);
                }
            }
            return source;
        }
    }
}
