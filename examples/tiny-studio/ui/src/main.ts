const button = document.querySelector("button")!;
const news = document.querySelector("pre")!;

async function fineTune(text: string): Promise<void> {
  const response = await fetch("/", { method: "POST", body: text });
  if (!response.ok) throw new Error(response.statusText);
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    news.append(part.value);
  }
}

document.querySelector("form")!.addEventListener("submit", (event) => {
  event.preventDefault();
  button.disabled = true;
  news.replaceChildren();
  fineTune(document.querySelector("textarea")!.value)
    .catch((error) => news.append(String(error)))
    .finally(() => (button.disabled = false));
});
