#if NETSTANDARD2_1_OR_GREATER || NETCOREAPP3_0_OR_GREATER || UNITY_2021_2_OR_NEWER
#define HAS_ASYNC_STREAMS
#endif

using System.Collections.Generic;
#if HAS_ASYNC_STREAMS
using System.Runtime.CompilerServices;
#endif
using System.Threading;

namespace Inlay
{
    public sealed partial class Generation
    {
        /// <summary>Gives the text in pieces as it comes, and blocks in between.</summary>
        public IEnumerable<string> StreamText(CancellationToken cancellationToken = default)
        {
            while (WaitToRead(cancellationToken))
            {
                if (ReadText() is { Length: > 0 } piece)
                {
                    yield return piece;
                }
            }
        }

#if HAS_ASYNC_STREAMS
        /// <summary>Gives the text in pieces as it comes, for <c>await foreach</c>.</summary>
        public async IAsyncEnumerable<string> StreamTextAsync(
            [EnumeratorCancellation] CancellationToken cancellationToken = default)
        {
            // Leaving the caller's context would take each piece from a game's thread to the pool and back.
            while (await WaitToReadAsync(cancellationToken).ConfigureAwait(job.Owner.Watcher.IsManual))
            {
                if (ReadText() is { Length: > 0 } piece)
                {
                    yield return piece;
                }
            }
        }
#endif
    }
}
