import type { ComponentChildren } from "preact";

const ICONS = {
  rewind: "M3 3v10M13 3.5v9L6 8z",
  back: "M6 3.5 2.5 7 6 10.5M3 7h6.5a3.2 3.2 0 0 1 0 6.4H8",
  step: "M8 2v7.5M4.8 6.5 8 9.7l3.2-3.2M6.5 13.5h3",
  next: "M2.5 9a5.6 5.6 0 0 1 10.6-1.6M13.7 3.6v4.1H9.6M6.5 13h3",
  finish: "M8 10V2.5M4.8 5.5 8 2.3l3.2 3.2M6.5 13.5h3",
  resume: "M4.5 3v10l8.5-5z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  compare: "M2.5 5.5h10M10 3l2.7 2.5L10 8M13.5 10.5h-10M6 8l-2.7 2.5L6 13",
  diagnose: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  locate: "M8 1.5v3M8 11.5v3M1.5 8h3M11.5 8h3M8 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8",
  fold: "M4.5 2.5 8 6l3.5-3.5M4.5 13.5 8 10l3.5 3.5",
  shapes: "M5 3H3v10h2M11 3h2v10h-2M6.3 6.3l3.4 3.4M9.7 6.3 6.3 9.7",
  screen: "M9.5 2.5h4v4M13.5 2.5 9.5 6.5M6.5 13.5h-4v-4M2.5 13.5l4-4",
  up: "M8 13V3.5M4 7.5l4-4 4 4",
  down: "M8 3v9.5M4 8.5l4 4 4-4",
  left: "M13 8H3.5M7.5 4l-4 4 4 4",
  right: "M3 8h9.5M8.5 4l4 4-4 4",
};

export type IconName = keyof typeof ICONS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

interface ButtonProps {
  onClick: (event: MouseEvent) => void;
  children?: ComponentChildren;
  class?: string;
  title?: string;
  label?: string;
  pressed?: boolean;
  disabled?: boolean;
}

/** Never truly disabled: that would drop the focus, and the next key would go to the notebook. */
export function Button({ onClick, children, label, pressed, disabled, ...rest }: ButtonProps) {
  return (
    <button
      type="button"
      aria-label={label}
      aria-pressed={pressed}
      aria-disabled={disabled}
      onClick={(event) => disabled || onClick(event)}
      {...rest}
    >
      {children}
    </button>
  );
}

export function IconButton({ icon, ...rest }: ButtonProps & { icon: IconName; label: string }) {
  return (
    <Button class="quiet square" title={rest.label} {...rest}>
      <Icon name={icon} />
    </Button>
  );
}

interface SelectProps<T> {
  label: string;
  value: T;
  options: readonly (readonly [T, string])[];
  onChange: (value: T) => void;
}

export function Select<T>({ label, value, options, onChange }: SelectProps<T>) {
  return (
    <select
      aria-label={label}
      value={options.findIndex(([option]) => option === value)}
      onChange={({ currentTarget }) => onChange(options[currentTarget.selectedIndex][0])}
    >
      {options.map(([, text], position) => (
        <option key={position} value={position}>
          {text}
        </option>
      ))}
    </select>
  );
}

interface FieldProps {
  label: string;
  value: string;
  onInput: (value: string) => void;
  placeholder?: string;
}

export function Field({ label, value, onInput, placeholder }: FieldProps) {
  return (
    <input
      aria-label={label}
      placeholder={placeholder ?? label}
      spellcheck={false}
      value={value}
      onInput={({ currentTarget }) => onInput(currentTarget.value)}
    />
  );
}

export function Form(props: { onSubmit: () => void; class?: string; children: ComponentChildren }) {
  const submit = (event: Event) => {
    event.preventDefault();
    props.onSubmit();
  };
  return (
    <form class={props.class ?? "row"} onSubmit={submit}>
      {props.children}
    </form>
  );
}

export function Section({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <section>
      <h4>{title}</h4>
      {children}
    </section>
  );
}

/** Fades what the kernel said before, once a newer answer takes a noticeable time. */
export function Answered({ stale, children }: { stale?: boolean; children: ComponentChildren }) {
  return (
    <div class="answered" aria-busy={!!stale}>
      {children}
    </div>
  );
}

export function Hint({ children }: { children: ComponentChildren }) {
  return <p class="hint">{children}</p>;
}

/** A gradient from `colourAt(0)` to `colourAt(1)`, between the labels of its ends. */
export function Ramp(props: { ends: string[]; colourAt: (fraction: number) => string }) {
  const stops = Array.from({ length: 11 }, (_, tenth) => props.colourAt(tenth / 10));
  return (
    <span class="ramp">
      {props.ends[0]}
      <i style={{ background: `linear-gradient(to right, ${stops})` }} />
      {props.ends[1]}
    </span>
  );
}

export function Swatch({ colour, children }: { colour: string; children: ComponentChildren }) {
  return (
    <span class="swatch">
      <i style={{ background: colour }} />
      {children}
    </span>
  );
}
