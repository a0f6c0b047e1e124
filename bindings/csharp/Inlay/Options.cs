using System;
using System.Collections.Generic;
using System.Linq;

namespace Inlay
{
    /// <summary>
    /// Settings for a call, which copies them and refuses an unknown key or a value out of range. A property that is
    /// null, or an empty list, is unset and takes its default.
    /// </summary>
    public abstract class Options
    {
        private protected Options()
        {
        }

        /// <summary>
        /// An option by the library's name for it, for a library that is newer than this binding. The value is null, a
        /// bool, an int, a long, a float, a double, a string, strings, a <see cref="Source"/>, a <see cref="Lora"/>
        /// or a <see cref="Model"/>.
        /// </summary>
        public object? this[string key]
        {
            get => GetJson(key) ?? Find(key);
            set => Put(key, value switch
            {
                null or bool or long or double or string or Source or Lora or Model => value,
                int number => (long)number,
                float number => (double)number,
                IEnumerable<string> texts =>
                    Array.AsReadOnly(texts.Select(text => Argument.NotNull(text, nameof(value))).ToArray()),
                _ => throw new ArgumentException($"No option takes a {value.GetType().Name}.", nameof(value)),
            });
        }

        internal Dictionary<string, object> Values { get; } = new();

        /// <summary>Sets an option that takes a JSON document, by the library's name for it.</summary>
        public void SetJson(string key, string? json) => Put(key, json is null ? null : new JsonText(json));

        private protected string? GetJson(string key) => (Find(key) as JsonText)?.Text;

        private protected double? GetFloat(string key) => Find(key) as double? ?? Find(key) as long?;

        private protected bool? GetFlag(string key) => Find(key) is long number ? number != 0 : Find(key) as bool?;

        private protected IReadOnlyList<string>? GetList(string key) =>
            Find(key) is string text ? new[] { text } : Find(key) as IReadOnlyList<string>;

        private protected int? GetChoice(string key, string[] names) =>
            Array.IndexOf(names, Find(key) as string) is >= 0 and int index ? index : null;

        private protected void SetChoice(string key, int? value, string[] names)
        {
            if (value < 0 || value >= names.Length)
            {
                throw new ArgumentOutOfRangeException(nameof(value), value, $"It is no value of `{key}`.");
            }
            Put(key, value is int index ? names[index] : null);
        }

        private object? Find(string key) => Values.TryGetValue(key, out object? value) ? value : null;

        private void Put(string key, object? value)
        {
            if (value is null)
            {
                Values.Remove(key);
            }
            else
            {
                Values[key] = value;
            }
        }

        internal sealed class JsonText
        {
            public JsonText(string text) => Text = text;

            public string Text { get; }
        }
    }
}
