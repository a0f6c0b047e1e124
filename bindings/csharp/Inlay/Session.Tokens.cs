using System;
using System.Threading;
using System.Threading.Tasks;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    public sealed unsafe partial class Session
    {
        /// <summary>Appends tokens and runs them. If this fails or is cancelled, the session is as it was.</summary>
        public void Decode(
            int[] tokens, DecodeOptions? options = null, CancellationToken cancellationToken = default) =>
            Decoding(tokens, options).Run(cancellationToken);

        /// <inheritdoc cref="Decode"/>
        public Task DecodeAsync(
            int[] tokens,
            DecodeOptions? options = null,
            IProgress<float>? progress = null,
            CancellationToken cancellationToken = default) =>
            Decoding(tokens, options).RunAsync(progress, cancellationToken);

        /// <summary>
        /// Appends rows of <see cref="ModelInfo.HiddenSize"/> floats in place of tokens, and runs them.
        /// </summary>
        public void DecodeEmbeddings(
            float[] rows, DecodeOptions? options = null, CancellationToken cancellationToken = default) =>
            DecodingEmbeddings(rows, options).Run(cancellationToken);

        /// <inheritdoc cref="DecodeEmbeddings"/>
        public Task DecodeEmbeddingsAsync(
            float[] rows,
            DecodeOptions? options = null,
            IProgress<float>? progress = null,
            CancellationToken cancellationToken = default) =>
            DecodingEmbeddings(rows, options).RunAsync(progress, cancellationToken);

        /// <summary>Picks a token from the last logits. Pass it to <see cref="Decode"/> to append it.</summary>
        public int Sample(SampleOptions? options = null)
        {
            using var native = new NativeOptions(options);
            il_error error;
            int token;
            Check(il_sample(Handle, native.Handle, &token, &error), &error);
            return token;
        }

        /// <summary>
        /// Appends the first token, and then those of the others, which are guesses, that <see cref="Sample"/> would
        /// have picked one by one. They are all run at once. If this fails or is cancelled, the session is as it was.
        /// </summary>
        /// <remarks>
        /// There may be 64 tokens. Without <paramref name="parents"/> they are a chain. For a tree it has -1, and then
        /// for each guess the index of the earlier token that it would follow.
        /// </remarks>
        public Verdict Verify(
            int[] tokens,
            int[]? parents = null,
            VerifyOptions? options = null,
            CancellationToken cancellationToken = default) =>
            Verifying(tokens, parents, options).Run(cancellationToken);

        /// <inheritdoc cref="Verify"/>
        public Task<Verdict> VerifyAsync(
            int[] tokens,
            int[]? parents = null,
            VerifyOptions? options = null,
            IProgress<float>? progress = null,
            CancellationToken cancellationToken = default) =>
            Verifying(tokens, parents, options).RunAsync(progress, cancellationToken);

        /// <summary>Gives every token, with -1 for a row that was given as an embedding.</summary>
        public int[] GetTokens() =>
            Fetch<int>((tokens, capacity, length, error) => il_session_tokens(Handle, tokens, capacity, length, error));

        /// <summary>Gives the logits of the last position, or of each row under <see cref="Outputs.All"/>.</summary>
        public float[] GetLogits() =>
            Fetch<float>((rows, capacity, length, error) => il_logits(Handle, rows, capacity, length, error));

        /// <summary>Gives the hidden state after the final norm, for each row that has logits.</summary>
        public float[] GetHidden() =>
            Fetch<float>((rows, capacity, length, error) => il_hidden(Handle, rows, capacity, length, error));

        /// <summary>Gives each layer's output at the last position, after <see cref="DecodeOptions.Trace"/>.</summary>
        public float[] GetTrace() =>
            Fetch<float>((rows, capacity, length, error) => il_trace(Handle, rows, capacity, length, error));

        private Operation<bool> Decoding(int[] tokens, DecodeOptions? options)
        {
            var count = (nuint)Argument.NotNull(tokens, nameof(tokens)).Length;
            return Operation.Of(this, options, (native, job, error) =>
            {
                fixed (int* start = tokens)
                {
                    return il_decode_async(Handle, start, count, native, job, error);
                }
            });
        }

        private Operation<Verdict> Verifying(int[] tokens, int[]? parents, VerifyOptions? options)
        {
            int count = Argument.NotNull(tokens, nameof(tokens)).Length;
            // The library takes one count for both.
            if (parents is not null && parents.Length != count)
            {
                throw new ArgumentException($"{count} tokens have {parents.Length} parents.", nameof(parents));
            }
            return new(this, options, (native, job, error) =>
            {
                fixed (int* start = tokens, tree = parents)
                {
                    return il_verify_async(Handle, start, tree, (nuint)count, native, job, error);
                }
            }, static job => new Verdict(job));
        }

        private Operation<bool> DecodingEmbeddings(float[] rows, DecodeOptions? options)
        {
            if (Argument.NotNull(rows, nameof(rows)).Length % hiddenSize != 0)
            {
                throw new ArgumentException($"{rows.Length} floats are not whole rows of {hiddenSize}.", nameof(rows));
            }
            return Operation.Of(this, options, (native, job, error) =>
            {
                fixed (float* start = rows)
                {
                    return il_decode_embeds_async(Handle, start, (nuint)(rows.Length / hiddenSize), native, job, error);
                }
            });
        }
    }
}
