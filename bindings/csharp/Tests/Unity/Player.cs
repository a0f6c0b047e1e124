using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Reflection;
using System.Threading;
using Inlay.Unity;
using UnityEngine;

namespace Inlay.Tests
{
    /// <summary>Plays one object with a runtime on it, as Unity would: messages, frames and a main thread.</summary>
    internal sealed class Player : SynchronizationContext, IDisposable
    {
        private readonly ConcurrentQueue<Action> posted = new();
        private readonly List<MonoBehaviour> components = new();
        private Action? starts, updates;

        public Player(string? streamingAssets = null, string model = "tiny-llama")
        {
            SetSynchronizationContext(this);
            Application.streamingAssetsPath = streamingAssets ?? Fixtures.Data;
            Debug.Logged.Clear();
            Runtime = Add<InlayRuntime>();
            (Runtime.ModelPath, Runtime.Backend, Runtime.Threads) = (model, Backend.Cpu, 1);
        }

        public InlayRuntime Runtime { get; }

        public static Action? Message(MonoBehaviour component, string name) =>
            (Action?)Method(component, name)?.CreateDelegate(typeof(Action), component);

        public T Add<T>() where T : MonoBehaviour, new()
        {
            var component = new T { Siblings = components };
            components.Add(component);
            Message(component, "OnEnable")?.Invoke();
            starts += Message(component, "Start");
            if (Message(component, "Update") is Action update)
            {
                updates += () => (component.enabled ? update : null)?.Invoke();
            }
            return component;
        }

        public void Frame()
        {
            Interlocked.Exchange(ref starts, null)?.Invoke();
            updates?.Invoke();
            while (posted.TryDequeue(out Action? work))
            {
                work();
            }
        }

        public void PlayUntil(Func<bool> holds)
        {
            while (!holds())
            {
                Frame();
            }
        }

        public void SetPaused(bool isPaused) =>
            Method(Runtime, "OnApplicationPause")!.Invoke(Runtime, new object[] { isPaused });

        public override void Post(SendOrPostCallback callback, object? state) => posted.Enqueue(() => callback(state));

        public void Dispose()
        {
            components.ForEach(component => Message(component, "OnDestroy")?.Invoke());
            SetSynchronizationContext(null);
        }

        private static MethodInfo? Method(MonoBehaviour component, string name) =>
            component.GetType().GetMethod(name, BindingFlags.Instance | BindingFlags.NonPublic);
    }
}
