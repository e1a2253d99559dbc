document.title = `${document.title} report`;
