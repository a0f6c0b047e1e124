using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Inlay.Tests
{
    internal static class Assert
    {
        public static void That(bool holds, string what = "it doesn't hold", [CallerLineNumber] int line = 0)
        {
            if (!holds)
            {
                throw new Exception($"line {line}: {what}");
            }
        }

        public static void Equal<T>(T expected, T actual, [CallerLineNumber] int line = 0) =>
            That(Equals(expected, actual), $"expected {expected}, got {actual}", line);

        public static void Same<T>(IEnumerable<T> expected, IEnumerable<T> actual, [CallerLineNumber] int line = 0) =>
            Equal(string.Join(" | ", expected), string.Join(" | ", actual), line);

        public static void Holds(string part, string text, [CallerLineNumber] int line = 0) =>
            That(text.IndexOf(part, StringComparison.Ordinal) >= 0, $"`{part}` is not in `{text}`", line);

        public static void Close(IEnumerable<float> expected, IEnumerable<float> got, [CallerLineNumber] int line = 0)
        {
            Equal(expected.Count(), got.Count(), line);
            That(expected.Zip(got, (a, b) => Math.Abs(a - b) < 2e-3).All(x => x), "the numbers differ", line);
        }

        public static T Throws<T>(Action action, [CallerLineNumber] int line = 0) where T : Exception
        {
            try
            {
                action();
            }
            catch (T error)
            {
                return error;
            }
            throw new Exception($"line {line}: no {typeof(T).Name} was thrown");
        }

        public static T Throws<T>(Task task, [CallerLineNumber] int line = 0) where T : Exception =>
            Throws<T>(task.GetAwaiter().GetResult, line);

        public static InlayException Fails(Status status, string part, Action action, [CallerLineNumber] int line = 0)
        {
            InlayException error = Throws<InlayException>(action, line);
            That(error.Status == status, $"expected {status}, got {error.Status}: {error.Message}", line);
            Holds(part, error.Message, line);
            return error;
        }

        public static InlayException Fails(Status status, string part, Task task, [CallerLineNumber] int line = 0) =>
            Fails(status, part, task.GetAwaiter().GetResult, line);

        /// <summary>The runner's watchdog ends a wait that would never end.</summary>
        public static void Eventually(Func<bool> holds)
        {
            while (!holds())
            {
                Thread.Sleep(1);
            }
        }

        public static void AllocatesNothing(Action frame, [CallerLineNumber] int line = 0)
        {
            // Both runtimes have it, but .NET Standard 2.0 doesn't declare it.
            var allocated = (Func<long>)typeof(GC).GetMethod("GetAllocatedBytesForCurrentThread")!
                .CreateDelegate(typeof(Func<long>));
            frame();
            allocated();
            long before = allocated();
            for (int count = 0; count < 100; count++)
            {
                frame();
            }
            Equal(0, allocated() - before, line);
            GC.KeepAlive(new byte[100]);
            That(allocated() > before, "allocations aren't counted", line);
        }
    }
}
