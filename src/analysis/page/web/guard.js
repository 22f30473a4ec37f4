// Stands at the top of the page, apart from the other scripts, which a cut file has lost.

addEventListener('DOMContentLoaded', () => {
  if (document.getElementById('end')) return;
  document.body.className = 'empty';
  document.body.textContent = 'This page was cut short. Download it again, or write it again with `profiler html`.';
});
