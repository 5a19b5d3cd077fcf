// What the project has learnt, with what awaits a person first.

import { get, post } from "./api.js";
import { fill, h, serially } from "./dom.js";
import { capital, count, dotted, number } from "./format.js";
import { markdown } from "./markdown.js";
import { acting, badge, notice, searchBox, toast } from "./widgets.js";

const LOOKS = { draft: "waiting", active: "completed", retired: "retired" };

export function notesPage() {
  let search = "";
  const [totals, cards] = [h("p.subtle"), h(".stack")];

  const refresh = serially(async () => {
    const { notes, total, problems } = await get("notes", { search });
    const awaiting = notes.filter((note) => note.awaits).length;
    const shown = total > notes.length && `the first ${number(notes.length)} shown`;
    fill(totals, total > 0 && dotted(count(total, "note"), awaiting && `${awaiting} awaiting you`, shown));
    const unread = problems.map((problem) => h("p.error", `Left out: ${problem}`));
    fill(cards, unread, notes.length ? notes.map(card) : h(".card", none()));
  });

  function none() {
    if (search)
      return notice("search", "No note has these words", "Common ones, such as “the” and “error”, are not searched.");
    return notice(
      "note",
      "No notes yet",
      'Runs draft rules and skills for you to activate. To write one: `segue notes add rule "Store times in UTC"`',
    );
  }

  function card(note) {
    const button = (selector, label, action) => {
      const curate = acting(async () => {
        const { status } = await post("notes", { id: note.id, action });
        toast(`${note.id} is ${status}.`);
        await refresh();
      });
      return h(selector, { onclick: curate }, label);
    };
    const status = note.retirement_proposed
      ? badge("waiting", "Retire?")
      : badge(LOOKS[note.status], capital(note.status));
    const wins = note.uses && `won ${note.wins} of ${count(note.uses, "use")}`;
    const actions = [
      note.status !== "active" && button(note.awaits ? "button.primary" : "button", "Activate", "activate"),
      note.retirement_proposed && button("button", "Keep", "activate"),
      note.status !== "retired" && button("button", note.status === "draft" ? "Turn down" : "Retire", "retire"),
    ];
    const about = dotted(capital(note.kind), note.id, ...note.tags, ...note.paths, wins, note.reason);
    return h(
      "article.card.note",
      { "aria-label": note.title },
      h(
        "header.head",
        h(".titles", h(".title", status, h("h2", note.title)), h("p.subtle", about)),
        h(".actions", actions),
      ),
      note.body && markdown(note.tree),
    );
  }

  const finder = searchBox("Search notes", (event) => {
    search = event.target.value.trim();
    refresh();
  });
  const head = h("header.head", h(".titles", h("h1", "Notes"), totals), h(".actions", finder));
  return { element: h(".page.narrow", head, cards), refresh };
}
