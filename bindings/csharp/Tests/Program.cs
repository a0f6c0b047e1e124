using System;
using System.Diagnostics;
using System.Linq;
using System.Reflection;
using System.Threading;
using System.Threading.Tasks;

namespace Inlay.Tests
{
    /// <summary>
    /// Runs each public static method of each class named *Tests, or those whose names hold an argument.
    /// </summary>
    internal static class Program
    {
        private static int Main(string[] arguments)
        {
            if (arguments.Contains("--old-library"))
            {
                AnOldLibraryIsRefused();
                return 0;
            }
            MethodInfo[] tests = typeof(Program).Assembly.GetTypes()
                .Where(type => type.Name.EndsWith("Tests", StringComparison.Ordinal))
                .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static))
                .Where(test => arguments.Length == 0 || arguments.Any(Name(test).Contains))
                .ToArray();
            int passed = tests.Count(Passes);
            Console.WriteLine($"{passed} of {tests.Length} passed on {(RuntimeRelease.IsMono ? "Mono" : ".NET")}");
            return passed == tests.Length && (passed > 0 || arguments.Length > 0) ? 0 : 1;
        }

        private static string Name(MethodInfo test) => $"{test.DeclaringType!.Name}.{test.Name}";

        private static bool Passes(MethodInfo test)
        {
            using var watchdog = new Timer(_ => Hung(test), null, 60_000, Timeout.Infinite);
            try
            {
                (test.Invoke(null, null) as Task)?.GetAwaiter().GetResult();
                return true;
            }
            catch (Exception error)
            {
                Exception cause = (error as TargetInvocationException)?.InnerException ?? error;
                Console.Error.WriteLine($"FAILED {Name(test)}: {cause}");
                return false;
            }
        }

        /// <summary>Exiting would wait for the thread that hangs, and aborting makes Mono write a dump.</summary>
        private static void Hung(MethodInfo test)
        {
            Console.Error.WriteLine($"FAILED {Name(test)}: it hangs");
            Process.GetCurrentProcess().Kill();
        }

        /// <summary>That library has no other function, so any other call, a finalizer's too, would fail.</summary>
        private static void AnOldLibraryIsRefused()
        {
            Assert.Fails(Status.Unsupported, "ABI version 0", () => new Runtime().Dispose());
            Assert.Fails(Status.Unsupported, "ABI version 0", () => new Source().Dispose());
            Assert.Fails(Status.Unsupported, "ABI version 0", () => Library.GetAdapters());
            Assert.Fails(Status.Unsupported, "ABI version 0", () => Library.Plan("", Backend.Cpu));
            Fixtures.Collect();
        }
    }
}
