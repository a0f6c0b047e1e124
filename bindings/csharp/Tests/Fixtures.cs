using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;

namespace Inlay.Tests
{
    internal static class Fixtures
    {
        private static readonly Lazy<Bench> Common = new(() => new Bench(Drive.Background));

        public static Bench Shared => Common.Value;

        public static ModelOptions Exact => new() { Precision = Precision.Exact };

        public static string Data { get; } = Environment.GetEnvironmentVariable("INLAY_TEST_DATA")!;

        public static string Llama => $"{Data}/tiny-llama";

        public static Json Gold { get; } = ReadJson("tiny-llama/gold.json");

        public static int[] Prompt => Gold["prompt_ids"].Ints;

        public static int[] Continuation => Gold["continuation"].Ints;

        public static float[] Logits => ReadFloats("tiny-llama/last_logits.bin");

        /// <summary>The options that give <see cref="Continuation"/>.</summary>
        public static GenerateOptions Greedy => new() { Temperature = 0, MaxTokens = Continuation.Length };

        public static Json ReadJson(string name) => Json.Parse(File.ReadAllText($"{Data}/{name}"));

        public static float[] ReadFloats(string name)
        {
            byte[] bytes = File.ReadAllBytes($"{Data}/{name}");
            return Enumerable.Range(0, bytes.Length / 4).Select(at => BitConverter.ToSingle(bytes, 4 * at)).ToArray();
        }

        public static string Scratch(string name) => Path.Combine(Path.GetTempPath(), name);

        public static Session Prompted(this Model model)
        {
            Session session = model.CreateSession();
            session.Decode(Prompt);
            return session;
        }

        public static void AssertIsLlama(this Model model)
        {
            using Session session = model.Prompted();
            Assert.Close(Logits, session.GetLogits());
        }

        public static void Collect()
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }

        public static bool IsAlive(WeakReference reference) => OnAnotherThread(() => reference.IsAlive);

        public static void AwaitCollection(WeakReference reference) => Assert.Eventually(() =>
        {
            Collect();
            return !IsAlive(reference);
        });

        /// <summary>Leaves no trace on this thread's stack, which Mono scans conservatively.</summary>
        public static T OnAnotherThread<T>(Func<T> make)
        {
            var made = new Task<T>(make);
            var thread = new Thread(() => made.RunSynchronously());
            thread.Start();
            thread.Join();
            return made.GetAwaiter().GetResult();
        }
    }

    /// <summary>A runtime on the CPU with tiny-llama.</summary>
    internal sealed class Bench : IDisposable
    {
        public Bench(Drive drive)
        {
            Runtime = new Runtime(new() { Backend = Backend.Cpu, Threads = 1, Drive = drive });
            Model = Runtime.LoadModel(Fixtures.Llama, Fixtures.Exact);
        }

        public Runtime Runtime { get; }

        public Model Model { get; }

        public void StepUntilIdle()
        {
            while (Runtime.Step(TimeSpan.FromMilliseconds(1)) > 0)
            {
            }
        }

        /// <summary>A generation that can't advance until the runtime resumes.</summary>
        public Generation Stalled()
        {
            using Session session = Model.Prompted();
            Runtime.Pause();
            return session.Generate(Fixtures.Greedy);
        }

        public void Dispose() => Runtime.Dispose();
    }

    /// <summary>Notes each report and its thread, without a detour through a context.</summary>
    internal sealed class Reports : IProgress<float>
    {
        public List<float> Values { get; } = new();

        public List<Thread> Threads { get; } = new();

        public Action? OnReport { get; set; }

        public void Report(float value)
        {
            Values.Add(value);
            Threads.Add(Thread.CurrentThread);
            OnReport?.Invoke();
        }

        public void AssertRoseToOne()
        {
            Assert.Same(Values.Distinct().OrderBy(value => value), Values);
            Assert.Equal(1f, Values.Last());
        }
    }

    /// <summary>Bytes that come a few at a time, with a hook before each read.</summary>
    internal sealed class TrickleStream : MemoryStream
    {
        public TrickleStream(byte[] bytes) : base(bytes)
        {
        }

        public bool IsSeekable { get; set; } = true;

        public Action? BeforeRead { get; set; }

        public override bool CanSeek => IsSeekable;

        public override int Read(byte[] buffer, int offset, int count)
        {
            BeforeRead?.Invoke();
            return base.Read(buffer, offset, Math.Min(count, 4097));
        }
    }
}
