// A sortable table that shows its first rows, and more on request.

import { button, element, fill, keepingFocus, titled } from '../dom.js';
import { percent, whole } from '../format.js';

const MORE_ROWS = 100;

/**
 * A percentage over a bar of its size.
 * @param {number} weight
 * @param {number} all
 * @param {string} title
 */
export function shareCell(weight, all, title) {
  const cell = titled(element('span', 'bar', percent(weight, all)), title);
  cell.style.setProperty('--share', percent(weight, all));
  return cell;
}

/**
 * Returns the function that gives it rows, to be called when `orders` changes too. It starts sorted by its first column.
 * @template Row
 * @param {Store} store
 * @param {HTMLElement} parent
 * @param {Column<Row>[]} columns
 * @param {{name: string, firstRows: number, isChosen: (row: Row) => boolean, choose: (row: Row) => void}} options
 */
export function createTable(store, parent, columns, { name: tableName, firstRows, isChosen, choose }) {
  const order = () => store.state.orders[tableName] ?? 1;
  const sortedBy = () => columns[Math.abs(order()) - 1] ?? columns[0];
  let limit = firstRows;
  /** @type {Row[]} */
  let rows = [];
  let emptyText = '';
  const isDescending = () => ['number', 'share'].includes(sortedBy().style) !== order() < 0;

  const heading = (/** @type {Column<Row>} */ column) => {
    const place = columns.indexOf(column) + 1;
    const sort = () => store.set({ orders: { ...store.state.orders, [tableName]: order() === place ? -place : place } });
    const cell = element('th', column.style, titled(button('', sort, column.title), column.hint ?? ''));
    if (column === sortedBy()) cell.setAttribute('aria-sort', isDescending() ? 'descending' : 'ascending');
    return cell;
  };
  const line = (/** @type {Row} */ row) => {
    const cells = columns.map(({ style, cell, value }) => {
      if (style !== 'name') return element('td', style, cell(row));
      // The row takes the click; the button lets a keyboard make one.
      const name = titled(element('button', '', cell(row)), String(value(row)));
      name.setAttribute('aria-pressed', String(isChosen(row)));
      return element('td', style, name);
    });
    const made = element('tr', isChosen(row) ? 'chosen' : '', ...cells);
    made.addEventListener('click', () => choose(row));
    return made;
  };
  const showMore = () => {
    limit += MORE_ROWS;
    draw();
  };
  const draw = () => {
    const sign = isDescending() ? -1 : 1;
    const keyed = rows.map((row) => ({ row, key: sortedBy().value(row) }));
    keyed.sort((a, b) => sign * (Number(a.key > b.key) - Number(a.key < b.key)));
    const head = element('thead', '', element('tr', '', ...columns.map(heading)));
    const body = element('tbody', '', ...keyed.slice(0, limit).map(({ row }) => line(row)));
    const more = rows.length > limit && button('link more', showMore, `${whole(rows.length - limit)} more…`);
    const table = rows.length > 0 ? element('table', '', head, body) : element('p', 'empty', emptyText);
    keepingFocus(parent, () => fill(parent, table, more));
  };
  return (/** @type {Row[]} */ newRows, whenEmpty = 'No samples pass the filters.') => {
    [rows, emptyText] = [newRows, whenEmpty];
    draw();
  };
}
