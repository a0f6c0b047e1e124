using System;
using System.Linq;
using System.Threading.Tasks;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class SpeculationTests
    {
        public static void ADraftModelGivesTheGreedyTokens()
        {
            using Session session = Shared.Model.Prompted();
            GenerateOptions options = Greedy;
            (options.DraftModel, options.DraftAdaptive) = (Shared.Model, false);
            using Generation reply = session.Generate(options);
            Summary summary = reply.Wait();
            Assert.Same(Continuation, reply.ReadTokens());
            Assert.That(summary.AcceptedTokens > 0 && summary.AcceptedTokens < summary.DraftedTokens);
        }

        public static async Task VerifyingStopsAtAWrongGuess()
        {
            using Session session = Shared.Model.Prompted();
            int[] right = Continuation, guesses = { right[2], right[3] + 1, right[3] };
            var options = new VerifyOptions { Temperature = 0 };
            Verdict chain = session.Verify(new[] { right[0], right[1], right[2] + 1, right[3] }, options: options);
            Assert.Equal((1, right[2]), (chain.Last, chain.Next));
            Verdict tree = await session.VerifyAsync(guesses, new[] { -1, 0, 0 }, options);
            Assert.Equal((2, right[4]), (tree.Last, tree.Next));

            Assert.Throws<ArgumentException>(() => session.Verify(guesses, new[] { -1 }));
            Assert.Throws<ArgumentException>(() => session.VerifyAsync(guesses, Array.Empty<int>()));
            Assert.Fails(Status.InvalidArgument, "at least one", () => session.Verify(Array.Empty<int>()));
            Assert.Same(Prompt.Concat(right.Take(4)), session.GetTokens());
        }
    }
}
