// The appendix, from the JSON that as_pdf.py writes.
#let data = json(bytes(sys.inputs.data))
#let (accent, soft, stripe) = (rgb("14507a"), rgb("525c66"), rgb("f4f6f7"))

#let formula(tree) = {
  let parts = tree.children.map(formula)
  let (tag, whole) = (tree.tag, parts.join())
  if tag in ("mi", "mo") { [#symbol(tree.text)] }
  else if tag in ("mn", "mtext") { math.upright(tree.text) }
  else if tag == "mspace" { h(0.22em) }
  else if tag == "mfrac" { math.frac(..parts) }
  else if tag == "msqrt" { math.sqrt(whole) }
  else if tag == "msub" { math.attach(parts.at(0), br: parts.at(1)) }
  else if tag == "msup" { math.attach(parts.at(0), tr: parts.at(1)) }
  else if tag == "msubsup" { math.attach(parts.at(0), br: parts.at(1), tr: parts.at(2)) }
  else if tag == "mover" { math.accent(whole, tree.text) }
  else if tag == "mfenced" { math.lr([#symbol(tree.text.first())#whole#symbol(tree.text.last())]) }
  else if tag == "mtr" { parts.join($&quad$.body) }
  else if tag == "cases" { math.cases(..parts) }
  else { whole }
}

#let rich(spans) = for span in spans {
  if type(span) == str { span }
  else if span.kind == "Math" { math.equation(formula(span.tree)) }
  else if span.kind == "Ref" { link(label(span.key), text(accent, span.text)) }
  else if span.kind == "Code" { raw(span.text) }
  else { strong(span.text) }
}

#let listed(it) = {
  let cells = table(
    columns: it.widths.map(width => width * 1pt),
    align: (x, y) => (if it.numeric.at(x) { right } else { left }) + (if y == 0 { bottom } else { top }),
    inset: (x: 4pt, y: 3.2pt),
    stroke: none,
    fill: (x, y) => if y > 0 and calc.even(y) { stripe },
    table.header(table.hline(stroke: 0.8pt), ..it.header.map(x => strong(rich(x))), table.hline(stroke: 0.5pt)),
    ..it.cells.map(rich),
    table.hline(stroke: 0.8pt),
  )
  let body = {
    set text(size: it.font_size * 1pt, hyphenate: false)
    set par(justify: false, leading: 0.45em)
    set table.cell(breakable: false)
    cells
    if it.note != () { block(above: 5pt, width: 100%, align(left, text(8pt, soft, rich(it.note)))) }
  }
  let shown = context {
    let long = it.cells.len() > 30 * it.widths.len() or measure(body, width: it.widths.sum() * 1pt).height > 260pt
    show figure: set block(breakable: long)
    [#figure(body, kind: table, caption: rich(it.caption))#label(it.key)]
  }
  shown
}

#let shown(it) = {
  if it.kind == "Heading" { heading(level: 2, numbering: none, it.text) }
  else if it.kind == "Paragraph" { block(sticky: it.leads, par(rich(it.content))) }
  else if it.kind == "Bullets" { list(tight: false, ..it.items.map(rich)) }
  else if it.kind == "Listing" { block(fill: stripe, inset: 7pt, width: 100%, raw(it.text, block: true)) }
  else if it.kind == "Table" { listed(it) }
  else if it.kind == "Chart" [#figure(image(bytes(it.svg), width: 100%), caption: rich(it.caption))#label(it.key)]
  else {
    set par(justify: false)
    
    show math.equation: set text(top-edge: "bounds", bottom-edge: "bounds")
    let cells = it.lines.map(((line, note)) => (math.equation(math.display(formula(line.first().tree))), text(8.5pt, soft, rich(note)))).flatten()
    pad(left: 1.2em, grid(columns: (2.4fr, 1fr), column-gutter: 1em, row-gutter: 0.75em, align: horizon, ..cells))
  }
}

#set document(title: data.title)
#set page(paper: "a4", margin: (x: 2cm, y: 2.2cm), footer: context {
  set text(8pt, soft)
  grid(columns: (1fr, auto), column-gutter: 2em, data.title, counter(page).display("1 of 1", both: true))
})
#set text(font: ("Libertinus Serif", "DejaVu Sans"), size: 10.5pt)
#set par(justify: true, leading: 0.58em, spacing: 0.95em)
#set heading(numbering: "1.")
#show heading: set block(above: 1.5em, below: 0.8em)
#show heading.where(level: 1): set text(14pt, accent)
#show heading.where(level: 2): set text(11pt)
#show raw: set text(8pt)
#show figure: set block(spacing: 1.4em)
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.caption: it => block(width: 100%, sticky: it.kind == table, align(left, text(9.5pt)[
  *#it.supplement #context it.counter.display(it.numbering).* #it.body
]))
#show regex("[^\s]{23,}"): it => it.text.clusters().join(h(0pt) + sym.zws)

#block(below: 0.9em, par(justify: false, text(20pt, weight: "bold", hyphenate: false, data.title)))
#text(soft, data.subtitle)
#for (position, part) in data.parts.enumerate() {
  for (number, (wide, blocks)) in part.runs.enumerate() {
    let body = { if number == 0 { heading(part.title) }; blocks.map(shown).join() }
    let closing = position == data.parts.len() - 1 and blocks.len() <= 2  // no last page of two lines
    if wide { page(flipped: true, body) } else if closing { block(breakable: false, above: 2em, body) } else { body }
  }
  if position == 0 {
    block(breakable: false, above: 2em, outline(title: [Contents], depth: 1))
    context if query(outline).first().location().page() == 1 { pagebreak(weak: true) }
  }
}
